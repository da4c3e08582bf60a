// ipc uses System V IPC and POSIX queues, and prints what each call gives.
//
//   ipc own               goes through the life of each kind of object
//   ipc make              makes one of each kind under a fixed key or name, and prints the three ids
//   ipc use SHM SEM MSG   tries the objects with those ids, and then the key and the name
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEY 0x1234
#define NAME "/fixed"
#define NEW (IPC_CREAT | IPC_EXCL)
#define TRY(call) report(#call, (long)(call))

static struct { long type; char text[8]; } message = {1, "hello"};
static struct sembuf up = {0, 1, 0}, down = {0, -1, 0};
static struct shmid_ds shm_status;
static struct semid_ds sem_status;
static struct msqid_ds msg_status;

static long report(const char *call, long result) {
	printf("%s: %s\n", call, result == -1 ? strerrorname_np(errno) : "ok");
	return result;
}

// Only a 64-bit program is shown its own key and mode, and can list objects.
static const int wide = sizeof(long) == 8;

static void print_status(struct ipc_perm *p) {
	if (wide) printf("key %x, mode %o, mine %d\n", p->__key, p->mode, p->uid == getuid());
}

static int count_segments(void) {
	struct shm_info info;
	int count = 0;
	for (int i = shmctl(0, SHM_INFO, (void *)&info); i >= 0; i--)
		count += (shmctl(i, SHM_STAT, &shm_status) >= 0) + (shmctl(i, SHM_STAT_ANY, &shm_status) >= 0);
	return count / 2 + count % 2;
}

static void memory(void) {
	TRY(shmget(KEY + 1, 100, 0));
	int id = TRY(shmget(KEY + 1, 100, NEW | 0664));
	TRY(shmget(KEY + 1, 100, NEW | 0664));
	TRY(shmget(KEY + 1, 9999, 0));
	printf("same %d\n", shmget(KEY + 1, 0, IPC_CREAT | 0666) == id);
	char *data = shmat(id, 0, 0);
	if (!fork()) {
		strcpy(shmat(shmget(KEY + 1, 0, 0), 0, 0), "from the child");
		_exit(0);
	}
	wait(0);
	TRY(shmctl(id, IPC_STAT, &shm_status));
	print_status(&shm_status.shm_perm);
	printf("%s, size %zu, attached %lu\n", data, shm_status.shm_segsz, shm_status.shm_nattch);
	if (wide) printf("creator %d, listed %d\n", shm_status.shm_cpid == getpid(), count_segments());
	shm_status.shm_perm.mode = 0444;
	TRY(shmctl(id, IPC_SET, &shm_status));
	TRY(shmat(id, 0, 0));
	TRY(shmctl(id, IPC_RMID, 0));
	TRY(shmget(KEY + 1, 0, 0));
	TRY(shmdt(shmat(id, 0, SHM_RDONLY)));
	TRY(shmctl(id, IPC_STAT, &shm_status));
	print_status(&shm_status.shm_perm);
	TRY(shmdt(data));
	TRY(shmat(id, 0, SHM_RDONLY));
}

static void ignore(int number) {}

static void semaphores(void) {
	int id = TRY(semget(KEY + 1, 2, NEW | 0660));
	TRY(semctl(id, 1, SETVAL, 7));
	printf("value %d\n", semctl(id, 1, GETVAL));
	if (!fork()) _exit(semop(id, &up, 1));
	TRY(semop(id, &down, 1));
	wait(0);
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART}, 0);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
	TRY(semop(id, &down, 1));
	alarm(0);
	TRY(semtimedop(id, &down, 1, &(struct timespec){0, 1000}));
	TRY(semctl(id, 0, IPC_STAT, &sem_status));
	sem_status.sem_perm.mode = 0666;
	TRY(semctl(id, 0, IPC_SET, &sem_status));
	TRY(semctl(id, 0, IPC_STAT, &sem_status));
	print_status(&sem_status.sem_perm);
	printf("count %lu\n", sem_status.sem_nsems);
	TRY(semctl(id, 0, IPC_RMID));
	TRY(semop(id, &up, 1));
}

static void messages(void) {
	int id = TRY(msgget(IPC_PRIVATE, 0600));
	TRY(msgsnd(id, &message, sizeof message.text, 0));
	TRY(msgctl(id, IPC_STAT, &msg_status));
	msg_status.msg_qbytes = 500;
	TRY(msgctl(id, IPC_SET, &msg_status));
	TRY(msgctl(id, IPC_STAT, &msg_status));
	print_status(&msg_status.msg_perm);
	printf("waiting %lu, room %lu\n", msg_status.msg_qnum, msg_status.msg_qbytes);
	TRY(msgrcv(id, &message, sizeof message.text, 0, 0));
	TRY(msgctl(id, IPC_STAT, 0));
	TRY(msgctl(id, 99, &msg_status));
	TRY(msgctl(id, IPC_RMID, 0));
}

static void queues(void) {
	char text[16] = "";
	struct mq_attr attributes = {.mq_maxmsg = 2, .mq_msgsize = sizeof text};
	mqd_t queue = TRY(mq_open("/own", O_CREAT | O_EXCL | O_WRONLY, 0600, &attributes));
	TRY(mq_open("/own", O_CREAT | O_EXCL | O_WRONLY, 0600, &attributes));
	TRY(mq_open("/a/b", O_RDONLY));
	TRY(mq_send(queue, "hello", 6, 0));
	TRY(mq_receive(mq_open("/own", O_RDONLY), text, sizeof text, 0));
	puts(text);
	TRY(mq_unlink("/own"));
	TRY(mq_unlink("/own"));
}

static void use(int shm, int sem, int msg) {
	TRY(shmat(shm, 0, 0));
	TRY(shmctl(shm, IPC_STAT, &shm_status));
	TRY(shmctl(shm, IPC_SET, &shm_status));
	TRY(semop(sem, &up, 1));
	TRY(semctl(sem, 0, SETVAL, 1));
	TRY(msgsnd(msg, &message, sizeof message.text, 0));
	TRY(msgrcv(msg, &message, sizeof message.text, 0, IPC_NOWAIT));
	TRY(shmget(KEY, 0, 0));
	TRY(semget(KEY, 0, 0));
	TRY(msgget(KEY, 0));
	TRY(mq_open(NAME, O_RDWR));
	TRY(mq_unlink(NAME));
	TRY(shmctl(shm, IPC_RMID, 0));
	TRY(semctl(sem, 0, IPC_RMID));
	TRY(msgctl(msg, IPC_RMID, 0));
}

int main(int argc, char **argv) {
	setbuf(stdout, 0);
	if (!strcmp(argv[1], "own")) {
		memory(), semaphores(), messages(), queues();
	} else if (!strcmp(argv[1], "use")) {
		use(atoi(argv[2]), atoi(argv[3]), atoi(argv[4]));
	} else {
		int shm = shmget(KEY, 1, NEW | 0666), sem = semget(KEY, 1, NEW | 0666), msg = msgget(KEY, NEW | 0666);
		printf("%d %d %d", shm, sem, msg);
		return shm < 0 || sem < 0 || msg < 0 || mq_open(NAME, O_CREAT | O_EXCL | O_RDWR, 0666, 0) < 0;
	}
}
