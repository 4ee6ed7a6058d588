"""A schema as a node's parameters: described, validated, and refused by name."""

from collections.abc import Collection, Iterable

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from bnn_perception.parameter_files import check_unknown, validated
from bnn_perception.schema import S

_LIMITS = ("minimum", "exclusiveMinimum", "maximum", "enum")


def updated(settings: S, changes: Iterable[Parameter]) -> S:
    """Give a validated copy with these changes."""
    return validated(type(settings), settings.model_dump() | {change.name: change.value for change in changes})


def declare_parameters(
    node: Node, schema: type[S], *, live: Collection[str] | None = None, of_others: Collection[str] = ()
) -> S:
    """Declare a node's parameters. `live` names those that can change while it runs; without it, all are read-only.

    `of_others` names those of the other nodes in its process, which it may be given too.
    """
    properties = schema.model_json_schema()["properties"]
    declared = []
    for name, field in schema.model_fields.items():
        limits = [f"{key} {properties[name][key]}" for key in _LIMITS if key in properties[name]]
        if live is not None:
            limits.append("can change while running" if name in live else "fixed once configured")
        descriptor = ParameterDescriptor(
            description=field.description or "",
            additional_constraints="; ".join(limits),
            read_only=live is None,
            dynamic_typing=True,  # Types are checked here, where `5` passes for `5.0`.
        )
        declared.append(node.declare_parameter(name, field.default, descriptor))
    for name in node._parameter_overrides:
        if not node.has_parameter(name) and name not in of_others:
            check_unknown(name, schema, node.get_logger().warning)
    return validated(schema, {parameter.name: parameter.value for parameter in declared})
