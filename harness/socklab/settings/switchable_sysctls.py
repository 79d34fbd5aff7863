"""The sysctls that can be switched between the turns of two cases.

A paused connection has no data on its way, but its timers run, and a delayed acknowledgement may still
arrive. So a sysctl is listed only if Linux reads it when a socket is made, configured or connected, or for
the data or the packet at hand, and if a write changes no socket that exists. Among those that fail this are:

- `tcp_wmem` and the pacing ratios, by which a late acknowledgement sets a connection's buffer and its pace.
- `tcp_slow_start_after_idle`, for which the pauses themselves would be the idle time.
- Those of keepalives, retransmission and closing, which timers read.
- `tcp_mem`, `udp_mem` and the range of ports, which all connections share.
- `tcp_fastopen`, `tcp_reordering` and those of routes and neighbours, whose effects the kernel caches.
"""

_WHEN_A_SOCKET_IS_SET_UP = {
    "net.core.": "busy_read rmem_default rmem_max somaxconn wmem_default wmem_max",
    "net.ipv4.tcp_": "congestion_control ecn sack timestamps window_scaling",
    "net.unix.": "max_dgram_qlen",
}
_WHILE_DATA_MOVES = {
    "net.core.": """busy_poll dev_weight gro_normal_batch netdev_budget netdev_budget_usecs
        netdev_max_backlog optmem_max""",
    "net.ipv4.": "ip_default_ttl ip_early_demux udp_early_demux udp_rmem_min udp_wmem_min",
    "net.ipv4.tcp_": """autocorking early_demux limit_output_bytes min_tso_segs moderate_rcvbuf notsent_lowat
        rmem tso_rtt_log tso_win_divisor""",
}

SWITCHABLE = frozenset(
    f"sysctl.{start}{name}"
    for table in (_WHEN_A_SOCKET_IS_SET_UP, _WHILE_DATA_MOVES)
    for start, names in table.items()
    for name in names.split()
)
"""By the keys of a scenario."""
