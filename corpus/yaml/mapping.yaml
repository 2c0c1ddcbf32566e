name: squall
gusts:
  - 12
  - {speed: 35, calm: no}
note: "wet"
