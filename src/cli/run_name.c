#include "cli/run_name.h"

#include "base/alloc.h"
#include "base/log.h"
#include "policy/trifecta.h"

#define COMMAND_SHOWN_MAX 200

static struct run_name *name_of(struct control *control)
{
	return CONTAINER_OF(control, struct run_name, control);
}

static void describe(struct control *control, struct buf *fields)
{
	buf_add(fields, buf_span(&name_of(control)->setting));
}

static json_t *blocked_so_far(struct control *control)
{
	return egress_blocked(name_of(control)->egress);
}

static int allow(struct run_name *name, const struct strv *hosts, struct error *err)
{
	struct network *network = &name->policy->network;
	AUTO_JSON json_t *rules = network_to_json(network);
	CLEANUP(network_done) struct network other = { 0 };
	int r = network_from_json(&other, rules, err);

	for (size_t i = 0; r == 0 && i < hosts->count; i++)
		r = strcmp(hosts->items[i], "none") == 0
		            ? error_set(err, -EINVAL, "a live run's rules can only be added to")
		            : network_allow(&other, span_of(hosts->items[i]), NULL, err);
	if (r < 0)
		return r;
	other = TAKE(*network, other);
	if ((r = trifecta_enforce(name->policy, err)) < 0 ||
	    (r = egress_refresh(name->egress, err)) < 0)
		other = TAKE(*network, other);
	return r;
}

static int publish(struct run_name *name, const struct strv *ports, struct error *err)
{
	struct policy *policy = name->policy;
	size_t count = policy->published_count;

	if (ports->count != 1)
		return error_set(err, -EINVAL, "name one port");
	if (policy->level == LEVEL_LANDLOCK)
		return error_set(
			err, -ENOTSUP,
			"at the landlock level there is nothing to publish: a port that the "
			"command opens is on the host's loopback already");
	int r = policy_set(policy, policy_find_field(SPAN("publish")), ports->items[0], err);
	if (r == 0)
		r = trifecta_enforce(policy, err);
	if (r == 0)
		r = run_publish_add(name->publish, &policy->published[count], err);
	if (r < 0)
		policy->published_count = count;
	return r;
}

static int change(struct control *control, uint8_t type, const struct strv *words,
                  struct error *err)
{
	return (type == FRAME_ALLOW ? allow : publish)(name_of(control), words, err);
}

/* For `hutch names` and `hutch ls`. */
static json_t *new_record(const struct invocation *invocation)
{
	AUTO_BUF struct buf command = { 0 };

	for (char **word = invocation->command; *word; word++)
		buf_format(&command, "%s%.*s", word == invocation->command ? "" : " ",
		           COMMAND_SHOWN_MAX, *word);
	return json_pack("{s:s, s:o, s:o, s:o}", "isolation", level_name(invocation->policy.level),
	                 "template", json_text(span_of(invocation->policy.template ?: "host")),
	                 "folder", json_text(span_of(invocation->cwd)), "command",
	                 json_text(span_head(buf_span(&command), COMMAND_SHOWN_MAX)));
}

int run_name_claim(struct run_name *name, struct invocation *invocation, struct error *err)
{
	static const struct control_ops ops = { describe, change, blocked_so_far };
	struct policy *policy = &invocation->policy;

	if (!policy->name)
		return 0;
	if (policy->strict && !network_is_closed(&policy->setup.network))
		return error_set(
			err, -EPERM,
			"--strict refuses --setup-allow with --name, as the set-up would see "
			"what earlier runs left in the home folder; drop one");
	int r = name_claim(invocation->state, policy->name, &name->slot, &policy->kept_home, err);
	if (r < 0)
		return r;
	if (name->slot.number > 1)
		log_line("another run named %s is live; this one shares its home folder, and "
		         "answers "
		         "to %s",
		         policy->name, name->slot.name);
	free(TAKE(policy->name, xstrdup(name->slot.name)));
	name->policy = policy;
	/* So that an agent can tell its user the very command that would let it through. */
	env_set(&policy->env, "HUTCH_NAME", policy->name);

	AUTO_JSON json_t *record = new_record(invocation);
	return control_init(&name->control, &ops, &name->slot, record, err);
}

void run_name_open(struct run_name *name, struct channel *agent, struct span setting,
                   struct egress *egress, struct run_publish *publish)
{
	if (!name->policy)
		return;
	name->egress = egress;
	name->publish = publish;
	buf_add(&name->setting, setting);
	control_start(&name->control, agent);
}

void run_name_close(struct run_name *name)
{
	control_done(&name->control);
}

void run_name_amend_cures(const struct run_name *name, json_t *blocked)
{
	json_t *item;
	size_t i;

	if (!name->policy)
		return;
	AUTO_FREE char *prefix = xformat("hutch allow %s ", name->slot.name);
	json_array_foreach(blocked, i, item) {
		struct span host = span_of(json_get_string(item, "cure"));

		if (span_take_prefix(&host, prefix))
			json_object_set_new(item, "cure",
			                    json_sprintf("--allow %s, or while it runs, %s%s",
			                                 host.data, prefix, host.data));
	}
}

void run_name_done(struct run_name *name)
{
	run_name_close(name);
	name_slot_done(&name->slot);
	buf_done(&name->setting);
}
