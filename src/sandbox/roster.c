#include "sandbox/roster.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/socket.h"
#include "sandbox/tenants.h"

static void add_fleet(json_t *rows, struct fleet *fleet)
{
	for (struct sandbox *sandbox = NULL; (sandbox = fleet_next_any(fleet, sandbox));) {
		const struct sandbox_info *info = sandbox_info(sandbox);

		json_array_append_new(
			rows, json_pack("{s:s, s:s, s:s, s:o, s:s, s:s}", "id", info->id, "state",
		                        sandbox_is_paused(sandbox) ? "paused" : "running",
		                        "isolation", level_name(info->level), "template",
		                        json_text(span_of(info->template_name)), "tenant",
		                        fleet_tenant(fleet)->name, "key",
		                        fleet_tenant(fleet)->state->api_key));
	}
}

static void on_connection(struct watch *listener, uint32_t events)
{
	for (int client_fd; (client_fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;
	     close(client_fd)) {
		AUTO_JSON json_t *rows = json_array();
		AUTO_BUF struct buf text = { 0 };
		AUTO_FDS struct fds file = { 0 };

		for (struct fleet *fleet = NULL; (fleet = tenants_next_fleet(fleet));)
			add_fleet(rows, fleet);
		json_add(&text, rows);
		fds_push(&file, memory_file_new(buf_span(&text)));
		socket_send(client_fd, SPAN("1"), &file, MSG_DONTWAIT);
	}
}

int roster_open(struct watch *listener, const struct state *state, struct error *err)
{
	int fd = state_listen(state, ROSTER_SOCKET, err);

	if (fd < 0)
		return fd;
	/* By edges, so that being out of descriptors does not make the loop spin. */
	watch_start(listener, fd, EPOLLIN | EPOLLET, on_connection);
	return 0;
}
