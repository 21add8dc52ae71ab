#include "textflag.h"

#define REQUEST ROLQ $3, DI; ROLQ $13, DI; ROLQ $61, DI; ROLQ $51, DI; XCHGQ BX, BX

TEXT runtime·valgrindClientRequest(SB), NOSPLIT, $0-0
	REQUEST
	RET

TEXT ·announce(SB), NOSPLIT, $0-16
	MOVQ asRuntime+0(FP), AX
	CALL runtime·valgrindClientRequest(SB)
	MOVQ asUser+8(FP), AX
	REQUEST
	RET
