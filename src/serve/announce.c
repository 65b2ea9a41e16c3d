/* What a server says as it starts. */
#include "api/e2b/caller.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "base/program.h"
#include "policy/quantity.h"
#include "serve/server.h"

void server_say_what_differs(const struct server *server)
{
	const struct protections *protections =
		fleet_protections(access_operator(server->front.access)->fleet);
	AUTO_BUF struct buf soft = { 0 };

	if (protections->pod) {
		if (!protections->multiuser)
			log_line("pods have no root, so every command runs as `user`, even one "
			         "meant for "
			         "root; see `root` in docs/kubernetes.md");
		return;
	}
	if (protections->is_emulated)
		log_line("microVMs are emulated here: slow, and not a security boundary");
	else if (server->invocation.policy.emulate &&
	         server->invocation.policy.level < LEVEL_MICROVM)
		log_line("with --emulate and no KVM, a microVM that a client or a template asks "
		         "for is no stronger than the level 'process'");
	if (!protections->multiuser)
		log_line("with one user id, every command runs as `user`, even one meant for root; "
		         "for more, install uidmap and add this user to /etc/subuid and "
		         "/etc/subgid");
	for (enum limit limit = LIMIT_MEMORY; limit <= LIMIT_PIDS; limit++)
		if (!protections->limits[limit].hard &&
		    server->invocation.policy.limits.of[limit] != UNLIMITED)
			buf_format(&soft, "%s%s", buf_len(&soft) ? ", " : "", limit_name(limit));
	if (buf_len(&soft) > 0)
		log_line("with no cgroup to use, a watchdog keeps these limits, softly: %s",
		         buf_string(&soft));
}

static void say_if_host_stands_in(const struct server *server, const char *name)
{
	AUTO_TEMPLATE struct template_handle stock = { 0 };
	const struct tenant *tenant = access_operator(server->front.access);
	AUTO_FREE char *libexec = NULL;
	struct error err;

	if (!tenant->offers_host_template ||
	    fleet_open_template(tenant->fleet, name, &stock, &err) < 0 || stock.name ||
	    program_find_libexec(&libexec, &err) < 0)
		return;
	AUTO_FREE char *recipe = path_resolve(libexec, "../../share/hutch/templates/build");
	log_line("`host` stands in for E2B's `%s` until you run: %s %s", name, recipe, name);
}

void server_say_where(const struct server *server, const char *url, bool is_secure)
{
	const struct policy *policy = &server->invocation.policy;

	log_line("%s %s",
	         server->state.cluster ? "sandboxes are pods, and"
	                               : "sandboxes of the template `host` see this host's system "
	                                 "folders, read-only; all",
	         !policy_has_network(policy) ? "have no network"
	         : policy->allow_named       ? "can reach what --allow names"
	         : server->state.cluster
	                 ? "can reach any public name on ports 80 and 443; --allow changes that"
	                 : "can reach any public address; --allow narrows that");
	say_if_host_stands_in(server, "base");
	say_if_host_stands_in(server, "code-interpreter-v1");
	log_line("the dashboard is at %s://" DASHBOARD_LABEL ".%s/", is_secure ? "https" : "http",
	         server->front.domain);
	log_line("listening on %s; point the SDKs here with: eval \"$(hutch env)\"", url);
}
