// The tests' kernels as PTX, which the driver compiles for any GPU from sm_70 on. The fake GPU has
// a native kernel of the same name and parameters for each.
#ifndef PEERMAP_TESTS_GPU_KERNELS_PTX_H_
#define PEERMAP_TESTS_GPU_KERNELS_PTX_H_

namespace peermap::testing {

// The kernels on words take one thread for each word; the timed ones take one thread.
inline constexpr const char* kKernelsPtx = R"(
.version 6.3
.target sm_70
.address_size 64

.func (.reg .u64 index) thread_index() {
  .reg .u32 block, width, thread;
  .reg .u64 offset;
  mov.u32 block, %ctaid.x;
  mov.u32 width, %ntid.x;
  mov.u32 thread, %tid.x;
  cvt.u64.u32 offset, thread;
  mad.wide.u32 index, block, width, offset;
  ret;
}

.visible .entry fill(.param .u64 data, .param .u64 words, .param .u32 seed) {
  .reg .pred outside;
  .reg .u32 value, low;
  .reg .u64 at, limit, i;
  call (i), thread_index, ();
  ld.param.u64 limit, [words];
  setp.ge.u64 outside, i, limit;
  @outside ret;
  ld.param.u64 at, [data];
  mad.lo.u64 at, i, 4, at;
  ld.param.u32 value, [seed];
  cvt.u32.u64 low, i;
  add.u32 value, value, low;
  st.u32 [at], value;
  ret;
}

.visible .entry add(.param .u64 data, .param .u64 words, .param .u32 amount) {
  .reg .pred outside;
  .reg .u32 value, step;
  .reg .u64 at, limit, i;
  call (i), thread_index, ();
  ld.param.u64 limit, [words];
  setp.ge.u64 outside, i, limit;
  @outside ret;
  ld.param.u64 at, [data];
  mad.lo.u64 at, i, 4, at;
  ld.param.u32 step, [amount];
  ld.u32 value, [at];
  add.u32 value, value, step;
  st.u32 [at], value;
  ret;
}

.visible .entry count_mismatches(.param .u64 data, .param .u64 words, .param .u32 seed,
                                 .param .u64 count) {
  .reg .pred outside, same;
  .reg .u32 value, expected, low;
  .reg .u64 at, limit, i;
  call (i), thread_index, ();
  ld.param.u64 limit, [words];
  setp.ge.u64 outside, i, limit;
  @outside ret;
  ld.param.u64 at, [data];
  mad.lo.u64 at, i, 4, at;
  ld.param.u32 expected, [seed];
  cvt.u32.u64 low, i;
  add.u32 expected, expected, low;
  ld.u32 value, [at];
  setp.eq.u32 same, value, expected;
  @same ret;
  ld.param.u64 at, [count];
  red.add.u64 [at], 1;
  ret;
}

.visible .entry delay(.param .u64 nanoseconds) {
  .reg .pred early;
  .reg .u64 now, end;
  ld.param.u64 end, [nanoseconds];
  mov.u64 now, %globaltimer;
  add.u64 end, end, now;
again:
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, end;
  @early bra again;
  ret;
}

.visible .entry scribble(.param .u64 data, .param .u64 nanoseconds) {
  .reg .pred early;
  .reg .u32 value;
  .reg .u64 at, now, end;
  ld.param.u64 at, [data];
  ld.param.u64 end, [nanoseconds];
  mov.u64 now, %globaltimer;
  add.u64 end, end, now;
again:
  ld.volatile.u32 value, [at];
  add.u32 value, value, 1;
  st.volatile.u32 [at], value;
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, end;
  @early bra again;
  ret;
}
)";

}  // namespace peermap::testing

#endif  // PEERMAP_TESTS_GPU_KERNELS_PTX_H_
