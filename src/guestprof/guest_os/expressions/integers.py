"""Reading an expression in a running guest, as the integers of a counter."""

from guestprof.arch.linking import signed
from guestprof.arch.register_names import register_values
from guestprof.binary.variable_types import Shape, shape_of
from guestprof.errors import GuestprofError
from guestprof.guest_os.expressions.compiler import compile_expression
from guestprof.guest_os.expressions.operands import unwrapped
from guestprof.guest_os.expressions.scope import Scope
from guestprof.guest_os.variables import GuestVariables
from guestprof.recipes.steps import Op, RecipeError, Surroundings, follow, uses_vcpu

_READS = 3


class ExpressionIntegers:
    """An expression's value, or each element of the array that it names.

    One that uses `cpu`, a register or a per-CPU variable has those for each vCPU in turn.
    """

    def __init__(self, guest: GuestVariables, scope: Scope, source: str) -> None:
        self._guest, self._source, self.program = guest, source, scope.program
        compiled = compile_expression(source, scope)
        operand = unwrapped(compiled.operand)
        if compiled.length or compiled.literals:
            raise GuestprofError(f"{source} is not an integer.", "Only integers can be counters.")
        self._is_in_memory = operand.is_in_memory and not operand.bit_size
        if self._is_in_memory:
            self.shape = shape_of(operand.type, source)
            operand = scope.operators.address(operand)
        else:
            operand = scope.operators.value(operand)
            self.shape = Shape(operand.type.size, operand.type.is_signed, type=operand.type)
        self._recipe, is_per_cpu = operand.recipe, uses_vcpu(operand.recipe)
        self.is_array = is_per_cpu or bool(self.shape.arrays)
        # How many indexes it would take to name one of the integers. A vCPU counts as one.
        self.dimensions = len(self.shape.arrays) + is_per_cpu
        self.count = self.shape.length * (guest.machine.info.vcpus if is_per_cpu else 1)
        if not self.count:
            raise GuestprofError(f"The length of {source} is not known.", "Give it an index.")

    def read(self, index: int | None = None) -> list[int]:
        """Return one element, or all of them.

        A read that meets a write may be torn, so each value is the median of three reads.
        """
        variables = self._guest
        bias, registers = self.program.find(variables.patience), self._registers()
        indexes = range(self.count) if index is None else range(index, index + 1)
        with variables.machine.reading():
            takes = [[self._element(n, bias, registers) for n in indexes] for _ in range(_READS)]
        return [sorted(values)[_READS // 2] for values in zip(*takes, strict=True)]

    def _registers(self) -> dict[int, dict[int, int]]:
        """Return each vCPU's registers if any is needed, since that may stop the guest."""
        if not any(op is Op.REGISTER for op, _ in self._recipe):
            return {}
        machine = self._guest.machine
        with machine.searching():
            reported = machine.states_with_special_registers()
        return {cpu: register_values(*each) for cpu, each in enumerate(reported)}

    def _element(self, index: int, bias: int, registers: dict[int, dict[int, int]]) -> int:
        shape, (cpu, index) = self.shape, divmod(index, self.shape.length)
        try:
            word = follow(self._recipe, Surroundings(self._read, bias, cpu, registers.get(cpu, {})))
        except RecipeError as error:
            raise GuestprofError(f"{self._source} has no value now: {error.cause}.") from error
        if not self._is_in_memory:
            return signed(word, 64) if shape.is_signed else word
        data = self._read(word + shape.offset_of(index), shape.width)
        return int.from_bytes(data, "little", signed=shape.is_signed)

    def _read(self, address: int, size: int) -> bytes:
        what, patience = f"The memory that {self._source} leads to", self._guest.patience
        return self.program.read(address, size, what, moves=False, patience=patience)
