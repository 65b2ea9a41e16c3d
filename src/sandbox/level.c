/* The level of a sandbox, which is settled as it is created and never changes. */
#include "sandbox/snapshot_parts.h"

/* Without KVM, a guest is some twenty times slower, but deadlines have room to spare. */
#define EMULATION_FACTOR 5

int fleet_offer_level(struct fleet *fleet, enum level level, const struct protections **out,
                      struct error *err)
{
	int r = (fleet->cluster ? 0 : isolation_refuse_pods(level, err))
	                ?: fleet->isolation->ops->offer(fleet->isolation, level, out, err);

	if (r < 0)
		*out = NULL;
	return r;
}

static int check_floor(const struct fleet *fleet, enum level level, const char *whose,
                       struct error *err)
{
	if (level >= fleet->policy->level)
		return 0;
	return error_set(err, -EPERM,
	                 "%s level is '%s', and this server now isolates at '%s' or above; its "
	                 "files are kept, for a server that is started with --isolation %s",
	                 whose, level_name(level), level_name(fleet->policy->level),
	                 level_name(level));
}

static int offer_to_client(struct fleet *fleet, enum level level, const struct protections **out,
                           struct error *err)
{
	if (fleet_offer_level(fleet, level, out, err) == 0)
		return 0;
	error_prefix(err, "this server cannot isolate at the level '%s'", level_name(level));
	return err->code = -EINVAL;
}

int sandbox_check_level(struct sandbox *sandbox, struct error *err)
{
	struct fleet *fleet = sandbox->fleet;
	/* Even a level that is now too weak is looked for, or its disk could not be flushed. */
	int r = offer_to_client(fleet, sandbox->info.level, &sandbox->protections, err);

	return check_floor(fleet, sandbox->info.level, "the sandbox's", err) ?: r;
}

static int choose(const struct fleet *fleet, const struct sandbox_request *request, enum level *out,
                  struct error *err)
{
	const enum level *asked = request->level;
	enum level of_template =
		request->template ? (enum level)request->template->record.level : LEVEL_PROCESS;
	enum level least = MAX(fleet->policy->level, of_template);

	if (request->snapshot) {
		*out = request->snapshot->info.level;
		if (asked && *asked != *out)
			return error_set(
				err, -EINVAL,
				"a snapshot keeps its level, which is '%s'; ask for that, or "
				"for none",
				level_name(*out));
		return check_floor(fleet, *out, "the snapshot's", err);
	}
	*out = asked ? *asked : least;
	if (*out >= least || (fleet->cluster && level_has_own_kernel(*out)))
		return 0;
	return error_set(
		err, -EINVAL,
		"the level '%s' is weaker than the %s '%s'; ask for that or a stronger one, "
		"or for none",
		level_name(*out), least == fleet->policy->level ? "server's" : "template's",
		level_name(least));
}

int fleet_choose_level(struct fleet *fleet, const struct sandbox_request *request,
                       enum level *level, const struct protections **out, struct error *err)
{
	return choose(fleet, request, level, err) ?: offer_to_client(fleet, *level, out, err);
}

const struct protections *sandbox_protections(const struct sandbox *sandbox)
{
	return sandbox->protections;
}

bool sandbox_can_save(const struct sandbox *sandbox)
{
	return sandbox->protections && sandbox->protections->keeps_memory;
}

uint64_t sandbox_allow_ms(const struct sandbox *sandbox, uint64_t usual_ms)
{
	bool is_emulated = sandbox->protections && sandbox->protections->is_emulated;

	return is_emulated ? usual_ms * EMULATION_FACTOR : usual_ms;
}
