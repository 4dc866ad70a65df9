// Stack switching. A suspended fiber is just its stack pointer, with the callee-saved registers
// and the address to resume at on top.
#pragma once

extern "C" void switch_fiber(void** suspended, void* resumed);

#if defined(__x86_64__)

asm(R"(
  .pushsection .text
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
constexpr int FRAME_WORDS = 8, RESUME_WORD = 6;

#elif defined(__aarch64__)

asm(R"(
  .pushsection .text
  .balign 4
switch_fiber:
  stp x29, x30, [sp, #-160]!
  stp x19, x20, [sp, #16]; stp x21, x22, [sp, #32]; stp x23, x24, [sp, #48]
  stp x25, x26, [sp, #64]; stp x27, x28, [sp, #80]
  stp d8, d9, [sp, #96]; stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #16]; ldp x21, x22, [sp, #32]; ldp x23, x24, [sp, #48]
  ldp x25, x26, [sp, #64]; ldp x27, x28, [sp, #80]
  ldp d8, d9, [sp, #96]; ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  ldp x29, x30, [sp], #160
  ret
  .popsection
)");
constexpr int FRAME_WORDS = 20, RESUME_WORD = 1;

#else
#error "The emulator runs on x86-64 and aarch64 only."
#endif

// A fiber that, when resumed, calls `entry`, which must not return.
inline void* new_fiber(char* stack_top, void (*entry)()) {
  void** frame = reinterpret_cast<void**>(stack_top) - FRAME_WORDS;
  frame[RESUME_WORD] = reinterpret_cast<void*>(entry);
  return frame;
}
