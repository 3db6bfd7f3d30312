"""A flow run's answer to whoever triggered it. It goes through the server, since they may not share a disk."""

from dataclasses import asdict, dataclass
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run as current_run

_KIND = "offby-answer"


@dataclass(frozen=True)
class Answer:
    record: dict[str, Any]  # the content of run.json
    warnings: list[str]
    is_unlogged: bool  # whether MLflow still lacks it


def post(answer: Answer) -> None:
    artifact = ArtifactCreate(type=_KIND, description="run.json", data=asdict(answer), flow_run_id=current_run.id)
    with get_client(sync_client=True) as client:
        client.create_artifact(artifact)


def answer_of(client: SyncPrefectClient, flow_run_id: UUID) -> Answer | None:
    """None if the run ended without a result."""
    wanted = ArtifactFilter.model_validate({"flow_run_id": {"any_": [flow_run_id]}, "type": {"any_": [_KIND]}})
    newest = max(client.read_artifacts(artifact_filter=wanted), key=lambda found: found.created or 0, default=None)
    return Answer(**newest.data) if newest and isinstance(newest.data, dict) else None
