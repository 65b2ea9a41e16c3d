/* `hutch mcp`, which `hutch` executes as a program of its own. */
#include <unistd.h>

#include "api/mcp/stdio.h"
#include "base/log.h"
#include "serve/server.h"

/* Some clients start us well before they speak. */
#define FIRST_WORD_WITHIN_MS 200

static bool is_stopping;

static void on_signal(struct watch *watch, uint32_t events)
{
	int signal = watch_next_signal(watch);

	is_stopping |= signal && signal != SIGCHLD;
}

static void on_time(struct timer *timer)
{
}

static bool goes_on(void)
{
	return !is_stopping && !mcp_stdio_is_over();
}

/* A client shows its user what a tool says, and hardly ever our stderr. So a failure is told there.
 */
static int serve(struct server *server)
{
	CLEANUP(timer_stop) struct timer patience = { 0 };
	struct error err;

	timer_start(&patience, FIRST_WORD_WITHIN_MS, on_time);
	while (goes_on() && !mcp_stdio_has_heard() && timer_active(&patience))
		loop_run_once();
	if (!goes_on())
		return 0;

	int r = server_open_state(server, &err) ?: server_open_tenants(server, &err);
	if (r < 0)
		log_line("%s", err.text);
	else
		server_say_what_differs(server);
	mcp_stdio_serve(r < 0 ? NULL : access_operator(server->front.access)->fleet, &err);
	while (goes_on())
		loop_run_once();
	return r;
}

int main(int argc, char **argv)
{
	static struct server server = {
		.is_private = true, .front = { .domain = "hutch.localhost", .on_loopback = true }
	};
	static const struct own_option options[] = {
		{ "kubernetes", "FILE", KUBERNETES_HELP, &server.cluster_settings },
		{ 0 },
	};
	static const struct syntax syntax = {
		POLICY_FOR_SERVE,
		"hutch mcp [POLICY FLAGS]",
		"Gives an MCP client a sandbox, on stdin and stdout. It ends when the client "
		"leaves.\n"
		"Only these flags set its policy; the model cannot.",
		options,
	};
	struct error err;

	process_prepare();
	int r = invocation_parse(&server.invocation, &syntax, argv + 1, &err);
	if (r == 0 && server.invocation.command[0])
		r = error_set(&err, -EINVAL,
		              "`hutch mcp` takes no command; to confine another MCP server, use "
		              "`hutch run -- CMD`");
	if (r == 0 && (r = server_begin(&server, on_signal, &err)) == 0)
		r = mcp_stdio_begin(&server.invocation.policy, &err);
	if (r < 0)
		log_line("%s", err.text);
	if (r == 0 && isatty(STDERR_FILENO))
		log_line("waiting for an MCP client on stdin; docs/mcp.md shows how to set one up");
	if (r == 0)
		r = serve(&server);
	mcp_stdio_done();
	server_close_tenants(&server, true);
	server_done(&server);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}
