/*
 * Firecracker, through its HTTP API. The link is a vsock connection, which the guest makes, and
 * makes again after each save. It maps an image privately by itself, and saves only the pages that
 * have changed since it started or last saved; so each image begins as a copy of the one before.
 */
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "driver/disk.h"
#include "driver/guest_kernel.h"
#include "driver/memory.h"
#include "driver/response.h"

#define SOCKETS "/tmp"
#define API_SOCKET "api"
#define VSOCK_SOCKET "vsock"
#define NEXT DRIVER_OWN "/" DRIVER_NEXT
#define VMX_BIT 5
#define SVM_BIT 2

static int api_fd = -1, listener_fd = -1;
static int base_fd = -1; /* the memory that it counts changes from; -1 for blank */
static bool link_is_reset;
static bool count_is_lost; /* a save that fails may forget which pages had changed */

/* Takes over `arguments`. */
static int call(struct vm *vm, const char *route, json_t *arguments, struct error *err)
{
	AUTO_JSON json_t *owned = arguments, *fault = NULL;
	AUTO_BUF struct buf text = { 0 }, request = { 0 }, in = { 0 };
	struct span body = { 0 };
	int status = 0, r = 0;

	json_add(&text, owned);
	buf_format(&request, "%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n", route, buf_len(&text));
	buf_add(&request, buf_span(&text));
	/* If it has gone, the wait for its answer says how. */
	socket_send(api_fd, buf_span(&request), NULL, 0);
	while (r == 0 && (status = response_parse(buf_span(&in), &body)) == 0)
		r = vm_read_more(vm, api_fd, &in, err);
	if (r < 0 || status / 100 == 2)
		return r;
	json_parse_object(body, 0, &fault, err);
	return error_set(err, -EIO, "Firecracker refuses %s: %s", route,
	                 json_get_string(fault, "fault_message") ?: "it gives no reason");
}

static int connect_api(struct vm *vm, int sockets_fd, struct error *err)
{
	uint64_t deadline_ms = clock_monotonic_ms() + VM_PATIENCE_MS;
	int r = 0;

	while (r == 0 && (api_fd = socket_connect_at(sockets_fd, API_SOCKET)) < 0)
		r = vm_nap(vm, deadline_ms, err);
	return r;
}

/* A restore has no `initrd_fd`. */
static int launch(struct vm *vm, int initrd_fd, struct error *err)
{
	static char *const argv[] = { DRIVER_PROGRAM,           "--level", "error", "--api-sock",
		                      (SOCKETS "/" API_SOCKET), NULL };
	AUTO_CLOSE int sockets_fd = fd_open(AT_FDCWD, SOCKETS, O_PATH | O_DIRECTORY, 0);
	AUTO_FREE char *port = xformat(VSOCK_SOCKET "_%d", GUEST_LINK_VSOCK_PORT);

	/* A restore that failed has left these. */
	fd_close(&api_fd);
	fd_close(&base_fd);
	unlinkat(sockets_fd, API_SOCKET, 0);
	unlinkat(sockets_fd, VSOCK_SOCKET, 0);
	unlinkat(sockets_fd, port, 0);
	fd_close(&listener_fd);

	if ((listener_fd = socket_listen_at(sockets_fd, port)) < 0)
		return error_sys(err, listener_fd, "cannot listen for the guest");
	int r = vm_launch(vm, &(struct launch){ argv, .passed = { { initrd_fd }, initrd_fd >= 0 } },
	                  err);
	return r < 0 ? r : connect_api(vm, sockets_fd, err);
}

static int await_link(struct vm *vm, struct error *err)
{
	int r = vm_await(vm, listener_fd, VM_PATIENCE_MS, err);

	if (r < 0)
		return r;
	int fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC);
	if (fd < 0)
		return error_errno(err, "cannot accept the guest's link");
	fds_done(&vm->transport);
	fds_push(&vm->transport, fd);
	return 0;
}

/* Clears a bit of what CPUID says in ecx. */
static json_t *without_feature(const char *leaf, int bit)
{
	char bitmap[] = "0bxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx";

	bitmap[strlen(bitmap) - 1 - bit] = '0';
	return json_pack("{s:s, s:s, s:i, s:[{s:s, s:s}]}", "leaf", leaf, "subleaf", "0x0", "flags",
	                 0, "modifiers", "register", "ecx", "bitmap", bitmap);
}

static int describe_machine(struct vm *vm, struct error *err)
{
	AUTO_FREE char *arguments = guest_kernel_arguments(vm);
	int r = call(vm, "PUT /machine-config",
	             json_pack("{s:I, s:I, s:b}", "vcpu_count", (json_int_t)vm->cpus,
	                       "mem_size_mib", (json_int_t)(vm->memory_bytes / MIB),
	                       "track_dirty_pages", true),
	             err);

	/* No guest gets to run guests of its own. */
	if (r == 0)
		r = call(vm, "PUT /cpu-config",
		         json_pack("{s:[o, o]}", "cpuid_modifiers", without_feature("0x1", VMX_BIT),
		                   without_feature("0x80000001", SVM_BIT)),
		         err);
	if (r == 0)
		r = call(vm, "PUT /boot-source",
		         json_pack("{s:s, s:s, s:s}", "kernel_image_path", GUEST_KERNEL_PATH,
		                   "initrd_path", "/proc/self/fd/3", "boot_args", arguments),
		         err);
	if (r == 0)
		r = call(vm, "PUT /vsock",
		         json_pack("{s:i, s:s}", "guest_cid", 3, "uds_path",
		                   SOCKETS "/" VSOCK_SOCKET),
		         err);
	if (r == 0 && vm->disk_bytes)
		r = call(vm, "PUT /drives/disk",
		         json_pack("{s:s, s:s, s:b, s:b}", "drive_id", "disk", "path_on_host",
		                   DISK_PATH, "is_root_device", false, "is_read_only", false),
		         err);
	return r;
}

static int boot(struct vm *vm, struct error *err)
{
	int r = disk_prepare(vm, err);
	AUTO_CLOSE int initrd_fd = r < 0 ? r : guest_kernel_make_initrd(err);

	r = initrd_fd < 0 ? initrd_fd : launch(vm, initrd_fd, err);
	if (r == 0)
		r = describe_machine(vm, err);
	if (r == 0)
		r = call(vm, "PUT /actions", json_pack("{s:s}", "action_type", "InstanceStart"),
		         err);
	return r < 0 ? r : await_link(vm, err);
}

static int restore(struct vm *vm, struct error *err)
{
	int r = disk_check(vm, err);

	if (r == 0)
		r = launch(vm, -1, err);
	if (r < 0 || (r = base_fd = memory_open(vm, err)) < 0)
		return r;
	r = call(vm, "PUT /snapshot/load",
	         json_pack("{s:s, s:{s:s, s:s}, s:b, s:b}", "snapshot_path",
	                   DRIVER_FROM "/" IMAGE_DEVICES, "mem_backend", "backend_type", "File",
	                   "backend_path", DRIVER_FROM "/" IMAGE_MEMORY, "track_dirty_pages", true,
	                   "resume_vm", true),
	         err);
	return r < 0 ? r : await_link(vm, err);
}

static int set_state(struct vm *vm, const char *state, struct error *err)
{
	return call(vm, "PATCH /vm", json_pack("{s:s}", "state", state), err);
}

static int save(struct vm *vm, int next_fd, struct error *err)
{
	AUTO_CLOSE int fd = memory_create(vm, next_fd, count_is_lost ? -1 : base_fd, err);
	int r = fd < 0 ? fd : set_state(vm, "Paused", err);

	if (r < 0)
		return r;
	r = call(vm, "PUT /snapshot/create",
	         json_pack("{s:s, s:s, s:s}", "snapshot_type", count_is_lost ? "Full" : "Diff",
	                   "snapshot_path", NEXT "/" IMAGE_DEVICES, "mem_file_path",
	                   NEXT "/" IMAGE_MEMORY),
	         err);
	link_is_reset = r == 0;
	fd_close(&base_fd);
	if (r == 0)
		base_fd = fd_open(next_fd, IMAGE_MEMORY, O_RDONLY, 0);
	count_is_lost = base_fd < 0;
	return r;
}

static int go_on(struct vm *vm, struct error *err)
{
	/* A save that failed may or may not have broken the connection. Now it has. */
	if (!TAKE(link_is_reset, false))
		shutdown(vm->transport.items[0], SHUT_RDWR);
	int r = set_state(vm, "Resumed", err);

	return r < 0 ? r : await_link(vm, err);
}

const struct runner_ops firecracker_ops = { boot, restore, save, go_on };
