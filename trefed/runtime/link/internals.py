"""The few of Flower's non-public names that the rest of the runtime needs."""

from flwr.app.message.message import make_message
from flwr.common.constant import Status, SubStatus
from flwr.supercore.task_identity import TaskIdentity
from flwr.supercore.utils import get_flwr_home

__all__ = ["Status", "SubStatus", "TaskIdentity", "get_flwr_home", "make_message"]
