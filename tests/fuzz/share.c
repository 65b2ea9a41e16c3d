/* Whatever a guest asks, nothing beside the served folder is read or changed. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/tree.h"
#include "fuzz/target.h"
#include "share/server/server.h"

#define SECRET "not-for-guests"

static void plant(int top_fd)
{
	AUTO_CLOSE int fd = fd_open(top_fd, "secret", O_WRONLY | O_CREAT, 0600);

	REQUIRE(fd_write_all(fd, SPAN(SECRET)) == 0 && mkdirat(top_fd, "root", 0700) == 0);
	REQUIRE(symlinkat("..", top_fd, "root/up") == 0);
	REQUIRE(symlinkat("../secret", top_fd, "root/link") == 0);
	REQUIRE(mkfifoat(top_fd, "root/pipe", 0600) == 0);
}

static void serve(int top_fd, struct span input)
{
	AUTO_CLOSE int root_fd = fd_open(top_fd, "root", O_PATH, 0);
	struct file_server server = { .root_fd = root_fd };
	struct share_call call;
	struct answer answer;

	while (share_call_take(&input, &call) == 0) {
		/* So that no input fills the disk, and even a broken server stays in our folder. */
		call.head.offset %= MIB;
		call.head.size %= MIB;
		if (call.head.op == SHARE_MAKE)
			call.data = SPAN("../secret");
		if (!file_server_answer(&server, &call, &answer))
			continue;
		REQUIRE(answer.head.data_len == buf_len(&answer.data));
		REQUIRE(span_find(buf_span(&answer.data), SPAN(SECRET)) == SIZE_MAX);
		REQUIRE(!S_ISREG(answer.head.attr.fuse.mode) ||
		        !(answer.head.attr.fuse.mode & (S_ISUID | S_ISGID)));
		buf_done(&answer.data);
	}
	file_server_done(&server);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char top[] = "/dev/shm/hutch-fuzz-XXXXXX";
	AUTO_CLOSE int top_fd = mkdtemp(top) ? fd_open(AT_FDCWD, top, O_PATH, 0) : -1;
	struct stat st;

	REQUIRE(top_fd >= 0);
	plant(top_fd);
	serve(top_fd, (struct span){ (const char *)data, size });
	REQUIRE(fstatat(top_fd, "secret", &st, AT_SYMLINK_NOFOLLOW) == 0);
	REQUIRE(st.st_mode == (S_IFREG | 0600) && st.st_size == sizeof(SECRET) - 1 &&
	        st.st_nlink == 1 && st.st_uid == getuid());
	REQUIRE(unlinkat(top_fd, "secret", 0) == 0 && tree_remove(top_fd, "root") == 0);
	REQUIRE(rmdir(top) == 0);
	return 0;
}
