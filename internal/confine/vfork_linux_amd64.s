#include "go_asm.h"
#include "textflag.h"

#define SYS_write 1
#define SYS_clone 56
#define SYS_wait4 61
#define SYS_exit_group 231
#define FLAGS $0x4111 // CLONE_VFORK | CLONE_VM | SIGCHLD
#define CLONE_NEWPID $0x20000000

// func vfork(steps *step, count, failures uintptr, failure *[2]int32, namespaces uintptr) (result int)
TEXT ·vfork(SB), NOSPLIT, $0-48
	// A step can block, and the garbage collector must not have to wait for it.
	CALL runtime·entersyscall(SB)
	MOVQ namespaces+32(FP), DI
	ORQ  FLAGS, DI
	XORQ SI, SI
	XORQ DX, DX
	XORQ R10, R10
	XORQ R8, R8
	MOVQ $SYS_clone, AX
	SYSCALL
	TESTQ AX, AX
	JEQ   child
	MOVQ  AX, result+40(FP)
	CALL  runtime·exitsyscall(SB)
	RET

	// The stack is the parent's, so from here on it is only read.
child:
	MOVQ steps+0(FP), R12
	XORQ R13, R13

next:
	MOVQ step_call(R12), AX
	MOVQ (step_args+0)(R12), DI
	MOVQ (step_args+8)(R12), SI
	MOVQ (step_args+16)(R12), DX
	MOVQ (step_args+24)(R12), R10
	CMPQ AX, $SYS_clone
	JEQ  forks
	SYSCALL
	CMPQ AX, $-4096
	JHI  failed

advance:
	ADDQ $step__size, R12
	INCQ R13
	CMPQ R13, count+8(FP)
	JLT  next
	JMP  exit

	// As handOver: the new child takes the rest, and borrows the same memory.
forks:
	ORQ   FLAGS, DI
	SYSCALL
	TESTQ AX, AX
	JEQ   advance
	JLT   failed
	TESTQ CLONE_NEWPID, DI
	JNE   exit
	MOVQ  AX, DI
	MOVQ  $SYS_wait4, AX
	SYSCALL
	JMP   exit

failed:
	NEGQ AX
	MOVQ failure+24(FP), SI
	MOVL R13, 0(SI)
	MOVL AX, 4(SI)
	MOVQ failures+16(FP), DI
	MOVQ $8, DX
	MOVQ $SYS_write, AX
	SYSCALL

exit:
	MOVQ $127, DI
	MOVQ $SYS_exit_group, AX
	SYSCALL
	JMP  exit
