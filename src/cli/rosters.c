#include "cli/rosters.h"

#include <poll.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/socket.h"
#include "cli/table.h"
#include "state/state.h"

#define ANSWER_WITHIN_MS 10000
#define ROSTER_MAX (256 * MIB)

static int add_server(json_t *rows, int stores_fd, const char *store, struct error *err)
{
	AUTO_FREE char *path = xformat("%s/" ROSTER_SOCKET, store);
	AUTO_CLOSE int fd = socket_connect_at(stores_fd, path);
	AUTO_FDS struct fds file = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON json_t *theirs = NULL;
	char version = 0;

	if (fd == -ENOENT || fd == -ECONNREFUSED || fd == -ENOTDIR)
		return 0;
	if (fd >= 0 &&
	    poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, ANSWER_WITHIN_MS) > 0)
		socket_receive(fd, &version, 1, &file, NULL, MSG_DONTWAIT);
	if (version == '1' && file.count == 1 && fd_read_all(file.items[0], &text, ROSTER_MAX) >= 0)
		theirs = json_loads(buf_string(&text), 0, NULL);
	for (size_t i = 0; i < json_array_size(theirs); i++)
		json_object_set_new(json_array_get(theirs, i), "store", json_text(span_of(store)));
	if (json_array_extend(rows, theirs) == 0)
		return 0;
	return error_set(err, -EIO, "the server of the store %s does not answer; try again", store);
}

int rosters_read(const char *state, json_t *rows, struct error *err)
{
	AUTO_FREE char *path = path_resolve(state, STORES);
	AUTO_DIR DIR *stores = dir_open(AT_FDCWD, path);
	int r = stores || errno == ENOENT ? 0 : error_errno(err, "cannot open %s", path);

	for (struct dirent *entry; stores && (entry = dir_next(stores));)
		r = add_server(rows, dirfd(stores), entry->d_name, err) ?: r;
	return r;
}

int rosters_print(const json_t *rows, bool as_json, struct error *err)
{
	static const struct column columns[] = {
		{ "id", "ID" },         { "state", "STATE" },       { "isolation", "ISOLATION" },
		{ "tenant", "TENANT" }, { "template", "TEMPLATE" }, { 0 },
	};

	if (as_json)
		print_json(rows);
	else
		table_print(columns, rows);
	return flush_results(err);
}
