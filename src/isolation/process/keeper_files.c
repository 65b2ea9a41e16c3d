/* The keeper's work on sandboxes' files, whose owners only its namespace knows. */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/tree_copy.h"
#include "channel/gateway.h"
#include "confine/overlay.h"
#include "isolation/piloted/machine_files.h"
#include "isolation/process/keeper_parts.h"

#define UPPER "upper"

static int open_folder(const char *top, const char *name)
{
	AUTO_FREE char *path = xformat("%s/%s", top, name);

	return fd_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
}

int keeper_measure(struct keeper_request_in *request, struct error *err)
{
	AUTO_CLOSE int layers_fd = open_folder(KEEPER_LAYERS, ".");
	AUTO_CLOSE int fd = open_folder(KEEPER_LAYERS, request->id);
	AUTO_CLOSE int machine_fd = fd_open(fd, FILES_OF_MACHINE, O_PATH | O_DIRECTORY, 0);

	/* Images are ours, and capped as they are kept. */
	field_add_number(&request->reply, FIELD_SIZE,
	                 machine_fd < 0 ? tree_measure(layers_fd, request->id)
	                                : tree_measure(fd, UPPER));
	if (machine_fd >= 0)
		field_add_number(&request->reply, KEEPER_OWN_BYTES,
		                 tree_measure(machine_fd, path_name(MACHINE_OWN)));
	return 0;
}

int keeper_remove(struct keeper_request_in *request, struct error *err)
{
	AUTO_CLOSE int layers_fd = open_folder(KEEPER_LAYERS, ".");
	int r = tree_remove(layers_fd, request->id);

	return r < 0 ? error_sys(err, r, "cannot remove the files of sandbox %s", request->id) : 0;
}

/* Others may be writing to it, or hold a lease, and a walk can stumble over that. */
static int sync_tree(int fd)
{
	int r = fd < 0 ? fd : tree_sync(fd);
	bool has_stumbled =
		r == -ENOENT || r == -ELOOP || r == -ENXIO || r == -E2BIG || r == -EAGAIN;

	return fd >= 0 && has_stumbled ? sys_result(syncfs(fd)) : r;
}

static int sync_layer(const char *id)
{
	AUTO_CLOSE int layers_fd = open_folder(KEEPER_LAYERS, ".");
	AUTO_CLOSE int fd = open_folder(KEEPER_LAYERS, id);
	AUTO_CLOSE int upper_fd = fd < 0 ? fd : fd_open(fd, UPPER, O_RDONLY | O_DIRECTORY, 0);
	AUTO_CLOSE int machine_fd = fd_open(fd, FILES_OF_MACHINE, O_RDONLY | O_DIRECTORY, 0);
	/* A seed has no layer. */
	int r = upper_fd == -ENOENT && machine_fd >= 0 ? 0 : sync_tree(upper_fd);

	if (r == 0 && machine_fd != -ENOENT)
		r = sync_tree(machine_fd);
	return r < 0 || (r = sys_result(fsync(fd))) < 0 ? r : sys_result(fsync(layers_fd));
}

static int sync_all(struct keeper_request_in *request, struct error *err)
{
	AUTO_STRV struct strv volumes = { 0 };
	int r = sync_layer(request->id);

	field_list(request->fields, KEEPER_SOURCE, &volumes);
	for (size_t i = 0; r == 0 && i < volumes.count; i++) {
		AUTO_CLOSE int fd = open_folder(KEEPER_VOLUMES, volumes.items[i]);

		r = sync_tree(fd);
	}
	return r < 0 ? error_sys(err, r, "cannot write the sandbox's files to disk") : 0;
}

static int copy_layer(int from_fd, int to_fd, uint64_t most_bytes)
{
	if (faccessat(from_fd, UPPER, F_OK, AT_EACCESS) < 0 &&
	    faccessat(from_fd, FILES_OF_MACHINE, F_OK, AT_EACCESS) == 0)
		return sys_result(mkdirat(to_fd, UPPER, 0755));
	return tree_copy(from_fd, UPPER, to_fd, most_bytes);
}

static int copy(struct keeper_request_in *request, struct error *err)
{
	AUTO_FREE char *source = field_text(request->fields, KEEPER_SOURCE);
	AUTO_CLOSE int from_fd = source ? open_folder(KEEPER_LAYERS, source) : -EINVAL;
	AUTO_CLOSE int to_fd = open_folder(KEEPER_LAYERS, request->id);
	uint64_t most_bytes = field_number(request->fields, FIELD_SIZE, 0);
	bool with_image = field_number(request->fields, KEEPER_WITH_IMAGE, 0);
	int r = from_fd < 0 || to_fd < 0 ? MIN(from_fd, to_fd)
	                                 : copy_layer(from_fd, to_fd, most_bytes);

	if (r == 0)
		r = machine_files_copy(from_fd, to_fd, with_image, most_bytes, keeper_drivers_id());
	if (r == -EFBIG)
		return error_set(err, r, "the files to copy are over the disk limit; delete some");
	if (r == -ELOOP)
		return error_set(err, r,
		                 "the folders to copy are over 500 deep; remove the deepest");
	return r < 0 ? error_sys(err, r, "cannot copy the sandbox's files") : 0;
}

static int keep_image(struct keeper_request_in *request, struct error *err)
{
	AUTO_FREE char *key = field_text(request->fields, KEEPER_IMAGE_KEY);
	AUTO_CLOSE int fd = open_folder(KEEPER_LAYERS, request->id);
	AUTO_BUF struct buf aliases = { 0 };
	int r = fd_read_all(request->fds.items[0], &aliases, GATEWAY_ALIASES_BYTES);

	if (r == 0)
		r = machine_files_keep_image(fd, &(struct image_notes){ key, buf_span(&aliases) },
		                             field_number(request->fields, FIELD_SIZE, 0),
		                             keeper_drivers_id());
	return r < 0 ? error_sys(err, r, "cannot keep the sandbox's memory") : 0;
}

static int tidy(struct keeper_request_in *request, struct error *err)
{
	AUTO_CLOSE int fd = open_folder(KEEPER_LAYERS, request->id);
	int r = machine_files_tidy(fd, field_number(request->fields, KEEPER_WITH_IMAGE, 0));

	return r < 0 ? error_sys(err, r, "cannot tidy the files of sandbox %s", request->id) : 0;
}

/* It may take minutes, so it gets a process, which answers on the request's last descriptor. */
static int start_errand(keeper_handler *errand, struct keeper_request_in *request,
                        struct error *err)
{
	struct fds *fds = &request->fds;
	pid_t pid = fork();

	if (pid < 0)
		return error_errno(err, "cannot start a process");
	if (pid > 0) {
		wards_add(pid, NULL);
		return 0;
	}
	fd_close_others(STDERR_FILENO + 1, fds->items, fds->count);
	if (errand(request, err) < 0)
		field_add_error(&request->reply, err);
	socket_send(fds->items[fds->count - 1], buf_span(&request->reply), NULL, 0);
	_exit(0);
}

int keeper_start_sync(struct keeper_request_in *request, struct error *err)
{
	return start_errand(sync_all, request, err);
}

int keeper_start_copy(struct keeper_request_in *request, struct error *err)
{
	return start_errand(copy, request, err);
}

int keeper_start_keeping_image(struct keeper_request_in *request, struct error *err)
{
	return start_errand(keep_image, request, err);
}

int keeper_start_tidying(struct keeper_request_in *request, struct error *err)
{
	return start_errand(tidy, request, err);
}

int keeper_reuse_layer(const struct view *view, struct error *err)
{
	AUTO_CLOSE int fd = open_folder(view->layer, ".");
	AUTO_CLOSE int upper_fd = open_folder(view->layer, UPPER);
	/* A volatile overlay leaves a mark there, which forbids another. */
	int r = upper_fd < 0 ? upper_fd : tree_remove(fd, "work");

	for (size_t i = 0; r == 0 && i < view->count; i++)
		if (view->entries[i].kind != VIEW_FILE)
			r = overlay_make_way(upper_fd, view->entries[i].path,
			                     view->entries[i].mode);
	return r < 0 ? error_sys(err, r, "cannot use the sandbox's files") : 0;
}
