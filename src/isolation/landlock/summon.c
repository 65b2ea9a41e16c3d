#include "isolation/landlock/summon.h"

#include <spawn.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "isolation/landlock/warden/protocol.h"

/* From "0.00 0.00 0.00 RUNNING/ALL LAST", which in a container is still the whole host's. */
static uint64_t count_hosts_tasks(void)
{
	AUTO_BUF struct buf text = { 0 };
	uint64_t count = 0;
	struct span item;

	file_read(AT_FDCWD, "/proc/loadavg", &text, KIB);
	struct span rest = buf_span(&text);
	if (span_take_until(&rest, '/', &item) && span_take_until(&rest, ' ', &item))
		span_to_u64(item, &count);
	return count;
}

static struct warden_orders write_orders(const struct landlock_site *site,
                                         const struct monitor *monitor)
{
	const struct network *network = &site->policy->network;
	struct warden_orders orders = {
		site->abi, monitor_rlimits(monitor), { site->proxy_port }, 1
	};

	for (size_t i = 0; i < network->host_port_count; i++)
		orders.ports[orders.port_count++] = network->host_ports[i];
	orders.rlimits.file_bytes = monitor->limits.of[LIMIT_DISK];
	/* It counts all that the user runs, so it only bounds what the watchdog has yet to see. */
	if (orders.rlimits.processes != UNLIMITED)
		orders.rlimits.processes += count_hosts_tasks();
	return orders;
}

static void list_arguments(const struct landlock_site *site, const char *libexec, struct strv *argv)
{
	strv_push(argv, path_resolve(libexec, "hutch-warden"));
	strv_push(argv, path_resolve(libexec, "guest/hutch-agent"));
	strv_add(argv, site->folder.path);
	strv_add(argv, site->policy->context->home);
	strv_add(argv, site->folder.home);
	for (size_t i = 0; i < site->grants.writable.count; i++)
		strv_push(argv, xformat("w%s", site->grants.writable.items[i]));
	for (size_t i = 0; i < site->grants.sockets.count; i++)
		strv_push(argv, xformat("s%s", site->grants.sockets.items[i]));
}

static int spawn(char **argv, int link_fd, pid_t *pid)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all, none;

	sigfillset(&all);
	sigemptyset(&none);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, link_fd, WARDEN_LINK_FD);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
	posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
	posix_spawn_file_actions_addchdir_np(&actions, "/");
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setsigmask(&attributes, &none);
	/* A session of its own, so that a kill of our whole group leaves it to clean up. */
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF |
	                                              POSIX_SPAWN_SETSIGMASK);
	int r = posix_spawn(pid, argv[0], &actions, &attributes, argv, (char *[]){ NULL });
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return -r;
}

int warden_summon(const struct landlock_site *site, const struct monitor *monitor, int channel_fd,
                  pid_t *pid, struct error *err)
{
	const struct warden_orders orders = write_orders(site, monitor);
	struct fds borrowed = { { [WARDEN_FD_RULESET] = site->grants.ruleset_fd,
		                  [WARDEN_FD_CHANNEL] = channel_fd,
		                  [WARDEN_FD_TERMINAL] = site->grants.terminal_fd,
		                  [WARDEN_FD_FOLDER] = site->folder.fd },
		                WARDEN_FD_ENTRANCES };
	AUTO_CLOSE int ours = -1, theirs = -1;
	AUTO_STRV struct strv argv = { 0 };
	AUTO_FREE char *libexec = NULL;
	AUTO_DOOR struct cgroup_door door;
	int r = cgroup_door_open(monitor->cgroup, &door, err);

	if (r < 0 || (r = program_find_libexec(&libexec, err)) < 0)
		return r;
	for (size_t i = 0; i < door.entrances.count; i++)
		fds_push(&borrowed, door.entrances.items[i]);
	list_arguments(site, libexec, &argv);
	if ((r = socket_pair(SOCK_SEQPACKET, &ours, &theirs)) < 0 ||
	    (r = (int)socket_send(ours, (struct span){ (const char *)&orders, sizeof(orders) },
	                          &borrowed, 0)) < 0 ||
	    (r = spawn(argv.items, theirs, pid)) < 0)
		return error_sys(err, r, "cannot start %s", argv.items[0]);
	return TAKE_FD(ours);
}
