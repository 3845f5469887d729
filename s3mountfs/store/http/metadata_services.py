"""The addresses at which clouds hand out a machine's credentials.

No store lives there. An endpoint, a manifest's URL or a redirect that leads there would show those
credentials to whoever wrote it, such as the author of a pod.
"""

from ipaddress import IPv6Address, ip_address

ADDRESSES = {
    *("169.254.169.254", "fd00:ec2::254", "fd20:ce::254"),  # AWS, Google, Azure and most others
    *("169.254.170.2", "169.254.170.23", "fd00:ec2::23"),  # ECS and EKS
    "169.254.169.252",  # GKE
    "100.100.100.200",  # Alibaba
}


def is_metadata_service(address: str) -> bool:
    parsed = ip_address(address.partition("%")[0])
    return str((isinstance(parsed, IPv6Address) and parsed.ipv4_mapped) or parsed) in ADDRESSES
