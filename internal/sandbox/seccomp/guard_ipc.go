package seccomp

// The operations on System V objects and POSIX message queues. Landlock restricts none of them.
const (
	GetMemory = ipcOperations + iota
	UseMemory
	ControlMemory
	GetSemaphores
	UseSemaphores
	ControlSemaphores
	GetMessages
	UseMessages
	ControlMessages
	// MultiplexedIPC is any of those, chosen by the first argument.
	MultiplexedIPC
	OpenQueue
	UnlinkQueue
)

// shmdt and the other calls on a POSIX queue have no rule, since they act on what the caller already holds.
var ipcRules = [...]guardRule{
	{name: "ipc", numbers: numbers{absent, 117, absent, absent}, operation: MultiplexedIPC, refusal: enosys},
	{name: "shmget", numbers: numbers{29, 395, 194, 307}, operation: GetMemory, refusal: enosys},
	{name: "shmat", numbers: numbers{30, 397, 196, 305}, operation: UseMemory, refusal: enosys},
	{name: "shmctl", numbers: numbers{31, 396, 195, 308}, operation: ControlMemory, refusal: enosys},
	{name: "semget", numbers: numbers{64, 393, 190, 299}, operation: GetSemaphores, refusal: enosys},
	{name: "semop", numbers: numbers{65, absent, 193, 298}, operation: UseSemaphores, refusal: enosys},
	{name: "semctl", numbers: numbers{66, 394, 191, 300}, operation: ControlSemaphores, refusal: enosys},
	{name: "semtimedop", numbers: numbers{220, absent, 192, 312}, operation: UseSemaphores, refusal: enosys},
	{name: "semtimedop_time64", numbers: numbers{absent, 420, absent, 420}, operation: UseSemaphores, refusal: enosys},
	{name: "msgget", numbers: numbers{68, 399, 186, 303}, operation: GetMessages, refusal: enosys},
	{name: "msgsnd", numbers: numbers{69, 400, 189, 301}, operation: UseMessages, refusal: enosys},
	{name: "msgrcv", numbers: numbers{70, 401, 188, 302}, operation: UseMessages, refusal: enosys},
	{name: "msgctl", numbers: numbers{71, 402, 187, 304}, operation: ControlMessages, refusal: enosys},
	{name: "mq_open", numbers: numbers{240, 277, 180, 274}, operation: OpenQueue, refusal: enosys},
	{name: "mq_unlink", numbers: numbers{241, 278, 181, 275}, operation: UnlinkQueue, refusal: enosys},
}
