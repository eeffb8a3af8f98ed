PEERMAP_1 {
  global:
    /* Not the generated protobuf tables, which start with peermap__ or peermap_v1. */
    peermap_[a-z][a-z]*;
  local:
    *;
};

PEERMAP_1.1 {
  global:
    peermap_all_gather;
    peermap_all_reduce;
    peermap_all_to_all;
    peermap_all_to_all_uneven;
    peermap_attachment_set_guarded;
    peermap_broadcast;
    peermap_channel_probe;
    peermap_device_synchronize;
    peermap_gather;
    peermap_group_abort;
    peermap_group_join_subgroup;
    peermap_group_on_loss;
    peermap_guard_release;
    peermap_guard_take;
    peermap_load;
    peermap_loan_get_info;
    peermap_name_read_metadata;
    peermap_name_sleep;
    peermap_name_wake;
    peermap_receive_strided;
    peermap_reclaim;
    peermap_reduce;
    peermap_reduce_scatter;
    peermap_request_wait_any;
    peermap_scatter;
    peermap_send_strided;
    peermap_stream_copy_strided;
    peermap_stream_get_per_thread;
    peermap_stream_scatter;
    peermap_timeline_on_end;
    peermap_timeline_set_replay_step;
    peermap_update_begin_coordinated;
    peermap_update_cancel;
} PEERMAP_1;
