name: A wrong result, a crash or slowness
description: Tell us what a device did on your machine.
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened
      description: The command or code, the model, what you expected, and all that was printed.
    validations:
      required: true
  - type: dropdown
    id: cpu
    attributes:
      label: Does it also happen on the CPU?
      description: Set `MPSGRAPH_DEVICE=cpu` to try.
      options: ["I have not tried", "Yes", "No"]
  - type: textarea
    id: report
    attributes:
      label: The self-test's report
      description: >
        Run `mpsgraph selftest --speed`, and attach the file `mpsgraph-selftest.json` that it writes.
        It holds the versions, the hardware, each case that did not pass, and the times of some small models.
    validations:
      required: true
