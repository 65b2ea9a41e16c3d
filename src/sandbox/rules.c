/* A client's network rules: checked against the ceiling, and with stored secrets put in their
 * place. */
#include "base/alloc.h"
#include "policy/socks_proxy.h"
#include "sandbox/internal.h"
#include "sandbox/vault.h"

static int refuse_size(struct error *err)
{
	return error_set(err, -E2BIG, "the network's rules take more than 64K; use fewer");
}

/*
 * Adds each secret that the text names to `used`. False if one does not exist, or if there is no
 * `room` left: a reference can grow a thousandfold, and a secret can grow after it was checked.
 */
static bool expand(const struct fleet *fleet, struct span text, struct buf *out, json_t *used,
                   size_t *room, struct error *err)
{
	struct span reference;

	for (size_t at; (at = span_find(text, SPAN(SECRET_REFERENCE_START))) != SIZE_MAX;) {
		buf_add(out, span_head(text, at));
		text = span_after(text, at + strlen(SECRET_REFERENCE_START));
		reference = text;

		AUTO_FREE char *value = span_take_until(&text, '}', &reference)
		                                ? vault_reveal(fleet->vault, reference)
		                                : NULL;
		if (!value) {
			error_format(err, -EINVAL, false,
			             "there is no stored secret '%.*s'; create it first",
			             SPAN_SHOWN(reference));
			return false;
		}
		AUTO_FREE char *name =
			span_dup(span_head(reference, span_has(reference, '.') ? 9 : 128));
		size_t cost = strlen(value) * (json_object_get(used, name) ? 1 : 2);
		if (cost > *room) {
			refuse_size(err);
			return false;
		}
		*room -= cost;
		json_object_set_new(used, name, json_string(value));
		buf_add(out, span_of(value));
	}
	buf_add(out, text);
	return true;
}

/* A header whose secret is gone or too large is left out, and noted in `err`. */
static json_t *expand_rules(const struct fleet *fleet, json_t *rules, struct error *err)
{
	json_t *result = json_deep_copy(rules), *rule, *value;
	const char *name;
	size_t i, room = CLIENT_RULES_MAX;

	json_object_del(result, "ingress"); /* that is the front's, not the gateway's */
	json_array_foreach(json_object_get(result, "headers"), i, rule) {
		json_t *headers = json_object(), *used = json_object();

		json_object_foreach(json_object_get(rule, "headers"), name, value) {
			AUTO_BUF struct buf text = { 0 };

			if (expand(fleet, json_span(value), &text, used, &room, err))
				json_object_set_new(headers, name, json_text(buf_span(&text)));
		}
		json_object_set_new(rule, "headers", headers);
		json_object_set_new(rule, "secrets", used);
	}
	return result;
}

int fleet_check_rules(const struct fleet *fleet, json_t *rules, struct error *err)
{
	CLEANUP(client_rules_done) struct client_rules parsed = { 0 };
	AUTO_BUF struct buf text = { 0 };
	struct socks_proxy proxy;

	if (!rules)
		return 0;
	int r = client_rules_from_json(&parsed, rules, err);
	if (r < 0 ||
	    (r = socks_proxy_from_json(&proxy, json_object_get(rules, "proxy"), err)) < 0 ||
	    (r = socks_proxy_check(&proxy, &fleet->policy->network, err)) < 0)
		return r;
	if (fleet->cluster && (r = cluster_check_rules(fleet->isolation, &parsed, err)) < 0)
		return r;
	for (size_t i = 0; i < parsed.allowed_count; i++) {
		parsed.allowed[i].port = PORTS_WEB;
		if (!network_covers(&fleet->policy->network, &parsed.allowed[i]))
			return error_set(err, -ERANGE,
			                 "%s is beyond what this server allows; its operator can "
			                 "add it with "
			                 "`hutch serve --allow`",
			                 host_pattern_format(&parsed.allowed[i]).text);
	}
	err->code = 0;
	AUTO_JSON json_t *expanded = expand_rules(fleet, rules, err);
	json_add(&text, expanded);
	if (err->code == 0 && buf_len(&text) > CLIENT_RULES_MAX)
		return refuse_size(err);
	return err->code;
}

json_t *sandbox_expanded_rules(const struct sandbox *sandbox)
{
	struct error ignored;

	return sandbox->info.rules ? expand_rules(sandbox->fleet, sandbox->info.rules, &ignored)
	                           : NULL;
}

static void push_rules(struct sandbox *sandbox)
{
	AUTO_JSON json_t *expanded = sandbox_expanded_rules(sandbox);

	if (sandbox->machine_state == MACHINE_UP)
		machine_set_rules(sandbox->machine, expanded);
}

int sandbox_set_rules(struct sandbox *sandbox, json_t *rules, struct error *err)
{
	int r = fleet_check_rules(sandbox->fleet, rules, err);

	if (r < 0)
		return r;
	json_decref(TAKE(sandbox->info.rules, json_incref(rules)));
	push_rules(sandbox);
	return 0;
}

void fleet_on_secret_changed(void *fleet)
{
	LIST_EACH(link, &((struct fleet *)fleet)->all) {
		struct sandbox *sandbox = CONTAINER_OF(link, struct sandbox, link);

		if (json_array_size(json_object_get(sandbox->info.rules, "headers")) > 0)
			push_rules(sandbox);
	}
}
