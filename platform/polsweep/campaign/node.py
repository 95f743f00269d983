"""`python -m polsweep.campaign.node OPTIONS` starts a node of a Ray cluster, with the options of `ray start`."""

import sys

from polsweep.campaign.ray_session import start_node

if __name__ == "__main__":
    start_node(sys.argv[1:])
