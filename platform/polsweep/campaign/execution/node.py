"""`python -m polsweep.campaign.execution.node OPTIONS` starts a node of a cluster, as `ray start OPTIONS` would."""

import sys

from polsweep.campaign.execution.ray_session import start_node

if __name__ == "__main__":
    start_node(sys.argv[1:])
