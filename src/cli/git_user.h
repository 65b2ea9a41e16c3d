/* The name and email under which the caller commits. */
#pragma once

#include "policy/policy.h"

/* Gives git its settings in the sandbox: those two if the policy asks, and any forge's token. */
void git_user_configure(struct policy *policy);
