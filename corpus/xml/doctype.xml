<!DOCTYPE log [<!ELEMENT log (#PCDATA)><!ENTITY w "wind">]>
<log>&w;</log>
