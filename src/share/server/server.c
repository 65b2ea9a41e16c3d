#include "share/server/server.h"

#include <linux/capability.h>
#include <signal.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "share/share.h"

#define ID_CAPS (1U << CAP_SETUID | 1U << CAP_SETGID)
/* Without CAP_FSETID, to write to a setuid file takes the bit away. */
#define FILE_CAPS (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | ID_CAPS)

/* Puts in effect those of FILE_CAPS that it has, drops the rest, and says which it has. */
static int hold_file_caps(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { 0 };
	int r = SYS(capget, &header, sets);
	uint32_t held = sets[0].permitted & FILE_CAPS;

	if (r == 0)
		r = SYS(capset, &header, (struct __user_cap_data_struct[2]){ { held, held } });
	return r < 0 ? r : (int)held;
}

int file_server_init(struct file_server *server, int root_fd)
{
	int held = hold_file_caps();

	*server = (struct file_server){ root_fd,
		                        .has_range = held > 0 && (held & ID_CAPS) == ID_CAPS };
	return MIN(held, 0);
}

void file_server_done(struct file_server *server)
{
	for (size_t i = 0; i < server->file_count; i++)
		fd_close(&server->files[i]);
	for (size_t i = 0; i < server->pin_count; i++) {
		fd_close(&server->pins[i].fd);
		free(server->pins[i].path);
	}
	free(server->pins);
	free(server->files);
	*server = (struct file_server){ .root_fd = -1 };
}

static bool is_acting_as(uid_t uid, gid_t gid)
{
	return (uid_t)setfsuid(-1U) == uid && (gid_t)setfsgid(-1U) == gid;
}

int file_server_become(const struct file_server *server, uid_t uid, gid_t gid)
{
	if (!server->has_range || is_acting_as(uid, gid))
		return 0;
	setfsgid(gid);
	setfsuid(uid);
	/* The guest's kernel has checked the user's rights, knowing its groups as we do not. */
	int r = hold_file_caps();
	return r < 0 ? r : is_acting_as(uid, gid) ? 0 : -EOVERFLOW;
}

static int prepare_process(int fd)
{
	struct rlimit files;

	fd_close_others(3, &fd, 1);
	/* The guest's kernel has applied the guest's. */
	umask(0);
	signal(SIGXFSZ, SIG_IGN);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return last_errno();
	return sys_result(fcntl(fd, F_SETFL, 0));
}

/* Answers the whole requests that have come. */
static int answer_all(struct file_server *server, int fd, struct buf *input)
{
	struct span rest = buf_span(input);
	struct share_call call;
	struct answer answer;
	int r;

	while ((r = share_call_take(&rest, &call)) == 0) {
		if (!file_server_answer(server, &call, &answer))
			continue;
		r = share_send(
			fd, (struct span[]){ SPAN_OF_OBJECT(answer.head), buf_span(&answer.data) },
			2);
		buf_done(&answer.data);
		if (r < 0)
			return r;
	}
	buf_consume(input, buf_len(input) - rest.len);
	return r == -EAGAIN ? 0 : r;
}

int share_serve(int fd)
{
	AUTO_BUF struct buf input = { 0 };
	struct file_server server = { 0 };
	int r = prepare_process(fd);
	AUTO_CLOSE int root_fd = r < 0 ? r : fd_open(AT_FDCWD, "/", O_PATH | O_DIRECTORY, 0);

	r = root_fd < 0 ? root_fd : file_server_init(&server, root_fd);
	while (r == 0 && fd_read_into(fd, &input, 64 * KIB) > 0)
		r = answer_all(&server, fd, &input);
	file_server_done(&server);
	return r < 0;
}
