"""The two places where an optimizer can run: on the servers, or in every worker."""

from shoal._tiers.replicas import OnWorkers
from shoal._tiers.servers import OnServers
from shoal._tiers.tier import Tier, TrainedState

__all__ = ["OnServers", "OnWorkers", "Tier", "TrainedState"]
