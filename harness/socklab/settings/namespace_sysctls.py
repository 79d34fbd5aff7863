"""The sysctls that are known to act on one network namespace alone.

A place under `net` is no proof of that. Some are one variable for the whole machine, and a namespace can
write a few of those: `nf_hooks_lwtunnel` on every kernel that has it, and `nf_conntrack_max` or
`tcp_allowed_congestion_control` on older ones. So a name that is not listed counts as machine-wide.

In the source of Linux 6.12, each of these is stored in `struct net` or in a device.
"""

from fnmatch import fnmatchcase

_NAMES = {
    "net.core.": "optmem_max somaxconn txrehash",
    "net.ipv4.": """
        fwmark_reflect icmp_echo_ignore_all icmp_echo_ignore_broadcasts icmp_ratelimit icmp_ratemask
        igmp_max_memberships igmp_max_msf ip_autobind_reuse ip_default_ttl ip_early_demux ip_forward
        ip_forward_use_pmtu ip_local_port_range ip_local_reserved_ports ip_no_pmtu_disc ip_nonlocal_bind
        ip_unprivileged_port_start ipfrag_high_thresh ipfrag_low_thresh ipfrag_max_dist ipfrag_time
        ping_group_range route.min_adv_mss route.min_pmtu route.mtu_expires udp_early_demux udp_rmem_min
        udp_wmem_min conf.*.* neigh.*.*""",
    "net.ipv4.tcp_": """
        abort_on_overflow adv_win_scale app_win autocorking backlog_ack_defer base_mss challenge_ack_limit
        comp_sack_delay_ns comp_sack_nr comp_sack_slack_ns congestion_control dsack early_demux early_retrans
        ecn ecn_fallback fastopen fastopen_blackhole_timeout_sec fin_timeout frto fwmark_accept
        invalid_ratelimit keepalive_intvl keepalive_probes keepalive_time limit_output_bytes max_reordering
        max_syn_backlog max_tw_buckets migrate_req min_rtt_wlen min_snd_mss min_tso_segs moderate_rcvbuf
        mtu_probe_floor mtu_probing no_metrics_save no_ssthresh_metrics_save notsent_lowat orphan_retries
        pacing_ca_ratio pacing_ss_ratio pingpong_thresh plb_cong_thresh plb_enabled plb_idle_rehash_rounds
        plb_rehash_rounds plb_suspend_rto_sec probe_interval probe_threshold recovery reflect_tos reordering
        retrans_collapse retries1 retries2 rfc1337 rmem rto_min_us sack shrink_window slow_start_after_idle
        stdurg syn_linear_timeouts syn_retries synack_retries syncookies thin_linear_timeouts timestamps
        tso_rtt_log tso_win_divisor tw_reuse window_scaling wmem workaround_signed_windows""",
    "net.ipv6.": """
        auto_flowlabels bindv6only flowlabel_reflect ip6frag_high_thresh ip6frag_low_thresh ip6frag_time
        ip_nonlocal_bind route.min_adv_mss route.mtu_expires conf.*.* neigh.*.*""",
    "net.mptcp.": "checksum_enabled enabled",
    "net.unix.": "max_dgram_qlen",
}
_PATTERNS = [start + name for start, names in _NAMES.items() for name in names.split()]
_EXCEPT = "net.ipv?.neigh.default.gc_*"
"""All namespaces share one table of neighbours."""


def is_per_namespace(name: str) -> bool:
    return not fnmatchcase(name, _EXCEPT) and any(fnmatchcase(name, pattern) for pattern in _PATTERNS)
