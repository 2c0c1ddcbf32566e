<?xml version="1.0"?>
<log day="1"><gust speed="35">wet &amp; cold</gust><!-- calm --></log>
