from tests.faults import Fault
from tests.stream.double import device_with


def planter(faults):
    """A class decorator that plants a faulty part: `@plant("wait.stream", says=...)`."""

    def plant(*requirements, says):
        def add(part):
            for name in requirements:
                faults.append(Fault(f"stream.{name}", part.__name__, device_with(part), says=says))
            return part

        return add

    return plant
