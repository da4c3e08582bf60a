#include "textflag.h"

TEXT jumpToSandboxCheck<>(SB),NOSPLIT,$0-0
	JMP	libc_sandbox_check(SB)

GLOBL	·sandboxCheck(SB), RODATA, $8
DATA	·sandboxCheck(SB)/8, $jumpToSandboxCheck<>(SB)

TEXT jumpToSandboxInit<>(SB),NOSPLIT,$0-0
	JMP	libc_sandbox_init(SB)

GLOBL	·sandboxInit(SB), RODATA, $8
DATA	·sandboxInit(SB)/8, $jumpToSandboxInit<>(SB)
