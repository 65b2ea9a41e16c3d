/* `hutch policy check` and `explain`, which read no secret and look nothing up; `trust` and
 * `untrust`. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/project_policy.h"
#include "cli/run_setting.h"
#include "policy/quantity.h"
#include "policy/trifecta.h"

#define USAGE                                                                                      \
	"hutch policy check [POLICY FLAGS]\n       hutch policy explain HOST[:PORT] [POLICY "      \
	"FLAGS]\n       hutch policy trust | untrust"

static void print_line(const char *indent, const char *text)
{
	AUTO_BUF struct buf escaped = { 0 };

	text_add_escaped(&escaped, span_of(text));
	printf("%s%s\n", indent, buf_string(&escaped));
}

static int check(const struct policy *policy)
{
	CLEANUP(trifecta_done) struct trifecta found;

	trifecta_assess(policy, &found);
	if (policy->name)
		printf("name: %s\n", policy->name);
	if (policy->level != LEVEL_PROCESS)
		printf("isolation: %s%s\n", level_name(policy->level),
		       policy->level == LEVEL_MICROVM && policy->emulate
		               ? ", emulated if there is no KVM, which is not a security boundary"
		               : "");
	for (enum trifecta_leg leg = 0; leg < LEG_COUNT; leg++) {
		printf("%s: %s\n", trifecta_leg_name(leg), found.causes[leg].count ? "yes" : "no");
		for (size_t i = 0; i < found.causes[leg].count; i++)
			print_line("  ", found.causes[leg].items[i]);
	}
	bool complete = trifecta_is_complete(&found);
	puts(complete ? "It has all three, so injected text could send the data out. --strict "
	                "refuses it."
	              : "It does not have all three.");
	return complete;
}

static void print_list(const char *what, const struct strv *list)
{
	printf(" %s", list->count ? "" : what);
	for (size_t i = 0; i < list->count; i++)
		printf("%s%s", i ? ", " : "", list->items[i]);
}

static void explain_requests(const struct policy *policy, const struct destination *to)
{
	for (size_t i = 0; i < policy->network.rule_count; i++) {
		const struct allow_rule *rule = &policy->network.rules[i];

		if (rule->methods.count + rule->paths.count == 0 ||
		    !host_pattern_matches(&rule->host, to))
			continue;
		printf("  Only these requests pass:");
		print_list("any method", &rule->methods);
		printf(" on");
		print_list("any path", &rule->paths);
		printf("\n");
	}
	for (size_t i = 0; i < policy->secrets.count; i++)
		for (size_t j = 0; j < policy->secrets.items[i].host_count; j++)
			if (host_pattern_matches(&policy->secrets.items[i].hosts[j], to))
				printf("  It gets the secret %s over verified TLS, and no other "
				       "credential.\n",
				       policy->secrets.items[i].name);
}

static int explain(const struct policy *policy, const struct destination *to)
{
	const struct network *network = &policy->network;
	struct verdict verdict = network_judge(network, NULL, to);
	const struct ip *ip = *to->name.text ? network_find_mapping(network, &to->name) : &to->ip;
	const char *kind = ip ? network_refuse_address(network, NULL, to, ip, false) : NULL;
	struct address_text shown = destination_format(to);

	if (!verdict.rule || kind) {
		printf("%s is refused: %s%s. Allow it with --allow %s\n", shown.text,
		       verdict.rule ? "its address is " : "", verdict.rule ? kind : verdict.refusal,
		       shown.text);
		return 1;
	}
	printf("%s is allowed by the rule %s%s%s.\n", shown.text,
	       host_pattern_format(&verdict.rule->host).text,
	       verdict.rule->origin ? ", from the " : "", verdict.rule->origin ?: "");
	if (ip)
		printf("  The address is %s.\n", ip_format(ip).text);
	else
		printf("  The name is looked up on the host, and a private address would be "
		       "refused.\n");
	explain_requests(policy, to);
	if (verdict.cap)
		printf("  At most %s can be sent.\n",
		       verdict.cap->max_sent ? limit_format(LIMIT_DISK, verdict.cap->max_sent).text
		                             : "0");
	return 0;
}

static int parse_destination(const char *text, struct destination *out, struct error *err)
{
	struct span host, port;

	out->port = 443;
	if (!text || !authority_split(span_of(text), &host, &port) ||
	    !destination_parse_host(host, out) || (port.data && !port_parse(port, &out->port)))
		return error_set(err, -EINVAL, "name one HOST or HOST:PORT to explain");
	return 0;
}

/* What is printed is what was read, whatever has become of the file since. */
static int trust(struct invocation *invocation, struct error *err)
{
	AUTO_PROJECT_POLICY struct project_policy project;
	int r = project_policy_read(&project, &invocation->context, err);

	if (r == 0 && !project.exists)
		return error_set(err, -ENOENT, "there is no " PROJECT_POLICY " in %s",
		                 invocation->cwd);
	if (r < 0 || (r = policy_apply_document(&invocation->policy, &project.document, err)) < 0 ||
	    (r = project_policy_trust(&project, &invocation->context, err)) < 0)
		return r;
	print_line("Until it changes, " PROJECT_POLICY " is trusted in ", invocation->cwd);
	for (struct node member = { 0 }; node_next(&project.document.top, &member);) {
		AUTO_BUF struct buf text = { 0 };

		buf_format(&text, "%s: ", member.key);
		json_add(&text, member.value);
		print_line("  ", buf_string(&text));
	}
	puts("`hutch policy untrust` takes that back.");
	return 0;
}

static int untrust(const struct invocation *invocation, struct error *err)
{
	int r = project_policy_untrust(&invocation->context, err);

	if (r >= 0)
		print_line(r ? PROJECT_POLICY " is no longer trusted in "
		             : "Nothing was trusted in ",
		           invocation->cwd);
	return r;
}

static int trust_main(bool gives)
{
	AUTO_INVOCATION struct invocation invocation;
	struct error err;
	int r = invocation_init(&invocation, POLICY_FOR_RUN, &err);

	if (r == 0)
		r = gives ? trust(&invocation, &err) : untrust(&invocation, &err);
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}

int policy_main(char **args)
{
	static const struct own_option no_options[] = { { 0 } };
	static const struct syntax syntax = {
		POLICY_FOR_RUN,
		USAGE,
		"check says which of private data, untrusted content and a way out `hutch run` "
		"would have\n"
		"here, and exits with 1 for all three. explain says what would become of a "
		"connection.\ntrust lets the current folder's " PROJECT_POLICY
		" grant access, until it changes.",
		no_options,
	};
	bool trusts = args[0] && strcmp(args[0], "trust") == 0;
	bool untrusts = args[0] && strcmp(args[0], "untrust") == 0;

	if ((trusts || untrusts) && !args[1])
		return trust_main(trusts);

	bool checks = args[0] && strcmp(args[0], "check") == 0;
	bool explains = args[0] && strcmp(args[0], "explain") == 0;
	char **rest = args + (checks || explains || trusts || untrusts);
	const char *host = explains && *rest && (*rest)[0] != '-' ? *rest++ : NULL;
	AUTO_INVOCATION struct invocation invocation;
	struct destination to;
	struct error err;
	bool shown;
	int r = invocation_parse(&invocation, &syntax, rest, &err);

	if (r == 0 && explains && !host && *invocation.command)
		host = *invocation.command++;
	if (r == 0 && ((!checks && !explains) || *invocation.command))
		r = error_set(
			&err, -EINVAL,
			"the forms are `hutch policy check`, `hutch policy explain HOST`, and "
			"with nothing after them `hutch policy trust` and `untrust`");
	if (r == 0)
		r = explains ? parse_destination(host, &to, &err)
		             : run_setting_show_cwd(&invocation, &shown, &err);
	if (r < 0)
		log_line("%s", err.text);
	if (r != 0)
		return r < 0 ? EXIT_HUTCH_FAILED : 0;
	return explains ? explain(&invocation.policy, &to) : check(&invocation.policy);
}
