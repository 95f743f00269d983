"""Ray's node provider for tests, which the autoscaler's process imports."""

import ray._private.services
import ray.util
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Provider(FakeMultiNodeProvider):
    """It gives its nodes the head's address, instead of looking for one by a socket towards 8.8.8.8."""

    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        address = provider_config["gcs_address"].partition(":")[0]
        ray.util.get_node_ip_address = ray._private.services.get_node_ip_address = lambda *_: address
