/* Private data, untrusted content and a way out: with all three, injected text can steal the data.
 */
#pragma once

#include "policy/policy.h"

enum trifecta_leg {
	LEG_PRIVATE_DATA,
	LEG_UNTRUSTED_CONTENT,
	LEG_WAY_OUT,
	LEG_COUNT,
};

struct trifecta {
	struct strv causes[LEG_COUNT]; /* the rules that give each, as flags */
};

const char *trifecta_leg_name(enum trifecta_leg leg);
void trifecta_assess(const struct policy *policy, struct trifecta *out);
void trifecta_done(struct trifecta *trifecta);
bool trifecta_is_complete(const struct trifecta *trifecta);
/* With --strict, refuses a policy that has all three. */
int trifecta_enforce(const struct policy *policy, struct error *err);
