/*
 * Between a server and its builder, which is started by child_start().
 *
 * On stdin the builder reads one JSON object:
 *   state, owner, id           the state folder, and as in a template_store and a record
 *   names                      what is to point at the result
 *   recipe                     the body of E2B's request, without its login
 *   login                      USER:PASSWORD for the registry, if any
 *   cpu_millis, memory_bytes   the template's defaults, or 0
 *   layer_bytes                the most that the owner's layers may take, or -1
 *   policy                     from policy_pack_for_build()
 *   uploads                    for each hash, the number of a descriptor
 *
 * On stdout it writes lines of JSON: {level, step, message}, with `step` as E2B counts them. One of
 * the level "error" says why it failed. Its exit status is 0 once the names are in place.
 */
#pragma once

#include "base/macros.h"

#define BUILD_ORDER_MAX (16 * MIB)
/* Of what steps print. Each line also counts as BUILD_LINE_COST bytes. */
#define BUILD_OUTPUT_MAX MIB
#define BUILD_LINE_COST 64
/* Of a message, before it is escaped. */
#define BUILD_LINE_MAX 2048
