package seccomp

var ipcRules = [...]guardRule{
	// System V and POSIX queues, semaphores and memory are the host's, by numbers that can be guessed.
	{name: "ipc", numbers: numbers{absent, 117, absent, absent}, refusal: enosys},
	{name: "shmget", numbers: numbers{29, 395, 194, 307}, refusal: enosys},
	{name: "shmat", numbers: numbers{30, 397, 196, 305}, refusal: enosys},
	{name: "shmctl", numbers: numbers{31, 396, 195, 308}, refusal: enosys},
	{name: "semget", numbers: numbers{64, 393, 190, 299}, refusal: enosys},
	{name: "semop", numbers: numbers{65, absent, 193, 298}, refusal: enosys},
	{name: "semctl", numbers: numbers{66, 394, 191, 300}, refusal: enosys},
	{name: "semtimedop", numbers: numbers{220, absent, 192, 312}, refusal: enosys},
	{name: "semtimedop_time64", numbers: numbers{absent, 420, absent, 420}, refusal: enosys},
	{name: "msgget", numbers: numbers{68, 399, 186, 303}, refusal: enosys},
	{name: "msgsnd", numbers: numbers{69, 400, 189, 301}, refusal: enosys},
	{name: "msgrcv", numbers: numbers{70, 401, 188, 302}, refusal: enosys},
	{name: "msgctl", numbers: numbers{71, 402, 187, 304}, refusal: enosys},
	{name: "mq_open", numbers: numbers{240, 277, 180, 274}, refusal: enosys},
	{name: "mq_unlink", numbers: numbers{241, 278, 181, 275}, refusal: enosys},
}
