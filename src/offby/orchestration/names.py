"""The names by which a server, a training job and an alert know offby's flow."""

from offby.errors import ConfigError, GateFailed, InputRefused, OffbyError

FLOW_NAME = "offby"
EVENT = "offby.predictions.ready"
UNCHANGED = (
    "This is a replay: the input, the settings and what the gates compare with are unchanged, so the earlier result "
    "stands. --force evaluates again."
)
FAILED_STATES: dict[str, type[OffbyError]] = {
    "GateFailed": GateFailed,
    "InputRefused": InputRefused,
    "ConfigError": ConfigError,
}


def state_name(error: OffbyError) -> str:
    return next((name for name, kind in FAILED_STATES.items() if isinstance(error, kind)), "Failed")


def resource_id(name: str) -> str:
    """What an event must name as its resource to start the evaluation `name`."""
    return f"offby.evaluation.{name}"
