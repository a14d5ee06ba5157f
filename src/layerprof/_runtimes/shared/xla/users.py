"""The first named operation that uses each instruction's result.

Where XLA rewrites an operation as several instructions, only the last of them keeps the name.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...._decode.protobuf import text

DEEPEST_FUSION = 8


class Users(NamedTuple):
    """Of one computation. Each is an `op_name`, and is missing where no named operation uses the value."""

    by_id: dict[int, str]
    by_parameter: dict[int, str]


class FirstUsers:
    def __init__(self, computations: Mapping[int, Any]) -> None:
        self._computations = computations
        self._known: dict[int, Users] = {}

    def within(self, computation_id: int, depth: int = 0) -> Users:
        if computation_id not in self._computations or depth > DEEPEST_FUSION:
            return Users({}, {})
        if computation_id not in self._known:
            users = self._known[computation_id] = Users({}, {})
            # An HloProto lists each instruction after its operands.
            for each in reversed(self._computations[computation_id].instructions):
                self._add(each, users, depth)
        return self._known[computation_id]

    def _add(self, proto: Any, users: Users, depth: int) -> None:
        op_name = text(proto.metadata.op_name)
        name = op_name if "/" in op_name and proto.opcode != "parameter" else users.by_id.get(proto.id)
        if proto.opcode == "parameter" and name:
            users.by_parameter[proto.parameter_number] = name
        is_fusion = proto.opcode == "fusion" and proto.called_ids
        inside = self.within(proto.called_ids[0], depth + 1).by_parameter if is_fusion else {}
        for place, operand in enumerate(proto.operand_ids):
            if user := inside.get(place, name):
                users.by_id[operand] = user
