"""A schema as a node's parameters: described, validated, and refused by name."""

import difflib
from collections.abc import Collection, Iterable

import pydantic
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from bnn_perception.errors import ConfigError
from bnn_perception.schema import S, explain

_LIMITS = ("minimum", "exclusiveMinimum", "maximum", "enum")


def updated(settings: S, changes: Iterable[Parameter]) -> S:
    """A validated copy. Parameters that ROS itself owns, such as `use_sim_time`, are passed over."""
    return _validated(type(settings), changes, settings.model_dump())


def declare_parameters(node: Node, schema: type[S], *, live: Collection[str] | None = None) -> S:
    """Without `live`, the names that can change while it runs, all are read-only."""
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
    # A `/**` section may rightly hold other nodes' parameters, so only a near miss is an error.
    for name in node._parameter_overrides:
        if not node.has_parameter(name):
            if meant := difflib.get_close_matches(name, schema.model_fields, n=1, cutoff=0.8):
                raise ConfigError(f"There is no parameter {name}. Did you mean {meant[0]}?")
            node.get_logger().warning(f"There is no parameter {name}; it is ignored.")
    return _validated(schema, declared, {})


def _validated(schema: type[S], changes: Iterable[Parameter], before: dict[str, object]) -> S:
    values = {change.name: change.value for change in changes if change.name in schema.model_fields}
    try:
        return schema.model_validate(before | values, strict=True)
    except pydantic.ValidationError as error:
        raise ConfigError(f"Parameter {explain(error)}.") from error
