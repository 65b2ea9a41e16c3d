#include "confine/procs.h"

#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"

/* Numbered as in proc(5). */
enum stat_field {
	STAT_STATE = 3,
	STAT_PARENT = 4,
	STAT_GROUP = 5,
	STAT_USER_TIME = 14,
	STAT_CHILDREN_SYSTEM_TIME = 17,
	STAT_THREADS = 20,
	STAT_RESIDENT = 24,
};

#define MS_PER_TICK 10
/* The caller is an event loop, and cannot look for long. */
#define DESCRIPTORS_MAX 20000
#define UNLINKED_MAX 1024
#define GENERATIONS_MAX 4096

bool proc_parse_stat(struct span text, struct proc *out)
{
	uint64_t fields[STAT_RESIDENT + 1] = { 0 }, pid, ticks = 0;
	struct span item;

	if (!span_take_until(&text, ' ', &item) || !span_to_u64(item, &pid))
		return false;
	/* The name may hold anything, so it ends at the last parenthesis. */
	while (span_take_until(&text, ')', &item))
		;
	text = span_trim(text);
	*out = (struct proc){ .pid = (pid_t)pid, .dead = span_is(span_head(text, 1), "Z") };
	for (int field = STAT_STATE; field <= STAT_RESIDENT; field++) {
		if (!span_take_item(&text, ' ', &item))
			return false;
		span_to_u64(item, &fields[field]);
	}
	for (int field = STAT_USER_TIME; field <= STAT_CHILDREN_SYSTEM_TIME; field++)
		ticks += fields[field];
	out->parent = (pid_t)fields[STAT_PARENT];
	out->group = (pid_t)fields[STAT_GROUP];
	out->threads = fields[STAT_THREADS];
	out->cpu_ms = ticks * MS_PER_TICK;
	out->resident_bytes = fields[STAT_RESIDENT] * (uint64_t)getpagesize();
	return true;
}

static uint64_t resident_by_thread(int proc_fd, pid_t pid)
{
	char path[NAME_MAX + 16];
	uint64_t kib = 0;

	snprintf(path, sizeof(path), "%d/task", pid);
	AUTO_DIR DIR *threads = dir_open(proc_fd, path);
	for (struct dirent *entry; kib == 0 && (entry = dir_next(threads));) {
		snprintf(path, sizeof(path), "%s/status", entry->d_name);
		file_read_number(dirfd(threads), path, "VmRSS:", &kib);
	}
	return kib * KIB;
}

static bool read_stat(int dir_fd, const char *path, struct proc *out)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, path, O_RDONLY, 0);
	char text[1024];
	ssize_t len = fd < 0 ? -1 : read(fd, text, sizeof(text));

	return len > 0 && proc_parse_stat((struct span){ text, (size_t)len }, out);
}

bool procs_next(DIR *proc, struct proc *out)
{
	for (struct dirent *entry; (entry = dir_next(proc));) {
		char path[sizeof(entry->d_name) + 8];

		if (entry->d_name[0] < '1' || entry->d_name[0] > '9')
			continue;
		snprintf(path, sizeof(path), "%s/stat", entry->d_name);
		if (!read_stat(dirfd(proc), path, out))
			continue;
		/* With its first thread gone, a process shows no memory here. */
		if (out->dead && out->threads > 1)
			out->resident_bytes = resident_by_thread(dirfd(proc), out->pid);
		return true;
	}
	return false;
}

/* Once that process has gone its folder is empty, so it leads to no other. */
static bool is_of_one_process(int proc_fd)
{
	return faccessat(proc_fd, "task", F_OK, 0) == 0;
}

static int compare_pids(const void *a, const void *b)
{
	return ((const struct proc *)a)->pid - ((const struct proc *)b)->pid;
}

static bool is_in_tree(const struct proc_list *all, const struct proc *proc, pid_t top)
{
	for (size_t steps = 0; proc && steps < all->count; steps++) {
		if (proc->pid == top || proc->parent == top)
			return true;
		proc = bsearch(&(struct proc){ .pid = proc->parent }, all->items, all->count,
		               sizeof(*proc), compare_pids);
	}
	return false;
}

void procs_list(int proc_fd, struct proc_list *out)
{
	bool is_tree = is_of_one_process(proc_fd);
	AUTO_PROCS struct proc_list all = { 0 };
	struct proc top = { .pid = 1 }, proc;

	*out = (struct proc_list){ 0 };
	if (is_tree && !read_stat(proc_fd, "stat", &top))
		return;
	out->first = top.pid;

	/* The kernel lists them in order. */
	AUTO_DIR DIR *dir = dir_open(proc_fd, is_tree ? ".." : ".");
	while (procs_next(dir, &proc))
		APPEND(all.items, all.count) = proc;
	for (size_t i = 0; i < all.count; i++)
		if (!is_tree || is_in_tree(&all, &all.items[i], top.pid))
			APPEND(out->items, out->count) = all.items[i];
}

void procs_done(struct proc_list *list)
{
	free(list->items);
	*list = (struct proc_list){ 0 };
}

int procs_descends(pid_t pid, pid_t top)
{
	pid_t at = pid;

	for (int steps = 0; at > 0 && steps < GENERATIONS_MAX; steps++) {
		struct proc proc;
		char path[32];

		snprintf(path, sizeof(path), "/proc/%d/stat", at);
		/* One that is being reaped shows no threads, and no parent either. */
		bool is_there = read_stat(AT_FDCWD, path, &proc) && proc.threads > 0;
		if (!is_there && at == pid)
			return -ESRCH;
		if (is_there && proc.parent == top)
			return 1;
		/* If an ancestor has just gone, the line has changed. */
		at = is_there ? proc.parent : pid;
	}
	return 0;
}

uint64_t procs_held_bytes(int proc_fd, const struct proc *proc)
{
	AUTO_BUF struct buf text = { 0 };
	uint64_t anonymous_kib, shared_kib;
	char path[48];

	snprintf(path, sizeof(path), "%s%d/smaps_rollup", is_of_one_process(proc_fd) ? "../" : "",
	         proc->pid);
	if (file_read(proc_fd, path, &text, 64 * KIB) < 0 ||
	    !text_find_number(buf_span(&text), "Pss_Anon:", &anonymous_kib) ||
	    !text_find_number(buf_span(&text), "Pss_Shmem:", &shared_kib))
		return proc->resident_bytes;
	return (anonymous_kib + shared_kib) * KIB;
}

/* Are we its first process? Its numbers then mean the same to kill(). */
static bool is_own(int proc_fd)
{
	char link[16];
	ssize_t len = readlinkat(proc_fd, "self", link, sizeof(link));
	uint64_t pid;

	return len > 0 && span_to_u64((struct span){ link, (size_t)len }, &pid) && pid == 1 &&
	       getpid() == 1;
}

int procs_signal(int proc_fd, pid_t pid, int signal)
{
	char name[16];

	snprintf(name, sizeof(name), "%s%d", is_of_one_process(proc_fd) ? "../" : "", pid);
	AUTO_CLOSE int fd = fd_open(proc_fd, name, O_RDONLY | O_DIRECTORY, 0);
	int r = fd < 0 ? fd : sys_pidfd_kill(fd, signal);

	/* gVisor takes no such folder for a pidfd. */
	return fd >= 0 && r < 0 && is_own(proc_fd) ? sys_result(kill(pid, signal)) : r;
}

void procs_signal_guests(int proc_fd, int signal)
{
	AUTO_DIR DIR *dir = dir_open(proc_fd, ".");
	AUTO_PROCS struct proc_list tree = { 0 };
	uint64_t pid;

	if (is_of_one_process(proc_fd))
		procs_list(proc_fd, &tree);
	for (size_t i = 0; i < tree.count; i++)
		if (tree.items[i].pid != tree.first)
			procs_signal(proc_fd, tree.items[i].pid, signal);
	/* With a /proc of its own, the names are enough. */
	for (struct dirent *entry; (entry = dir_next(dir));)
		if (span_to_u64(span_of(entry->d_name), &pid) && pid > 1)
			procs_signal(proc_fd, (pid_t)pid, signal);
}

/* In its layer or in a volume, as opposed to memory. */
static bool is_on_disk(int dir_fd, const char *name)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_PATH, 0);
	struct statfs fs;

	return fstatfs(fd, &fs) == 0 && fs.f_type != TMPFS_MAGIC && fs.f_type != HUGETLBFS_MAGIC;
}

uint64_t procs_unlinked_bytes(int proc_fd)
{
	AUTO_DIR DIR *all = dir_open(proc_fd, ".");
	size_t looked_at = 0, seen_count = 0;
	ino_t seen[UNLINKED_MAX];
	uint64_t bytes = 0;
	struct stat st;

	for (struct dirent *process, *entry; (process = dir_next(all));) {
		char path[sizeof(process->d_name) + 4];

		snprintf(path, sizeof(path), "%s/fd", process->d_name);
		AUTO_DIR DIR *open_files =
			process->d_name[0] <= '9' ? dir_open(proc_fd, path) : NULL;
		while (open_files && looked_at++ < DESCRIPTORS_MAX &&
		       (entry = dir_next(open_files))) {
			size_t i = 0;

			if (fstatat(dirfd(open_files), entry->d_name, &st, 0) < 0 ||
			    st.st_nlink > 0 || !S_ISREG(st.st_mode) ||
			    !is_on_disk(dirfd(open_files), entry->d_name))
				continue;
			while (i < seen_count && seen[i] != st.st_ino)
				i++;
			if (i < seen_count)
				continue;
			if (seen_count < UNLINKED_MAX)
				seen[seen_count++] = st.st_ino;
			bytes += (uint64_t)st.st_blocks * 512;
		}
	}
	return bytes;
}
