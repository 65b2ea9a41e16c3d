/* MCP on stdin and stdout, a message on each line. There is one in the process. */
#pragma once

#include "api/mcp/call.h"

/*
 * Takes the two over, so that no child and no stray print can disturb them. All but calls of tools
 * is answered from now on, which is well before a sandbox could start. The policy must last.
 */
int mcp_stdio_begin(const struct policy *policy, struct error *err);
/* Has something been asked yet? */
bool mcp_stdio_has_heard(void);
/* Lets the calls go on. If `fleet` is NULL, each fails with the error. */
void mcp_stdio_serve(struct fleet *fleet, const struct error *err);
/* Its input has ended and all is answered, or nobody reads its output any more. */
bool mcp_stdio_is_over(void);
void mcp_stdio_done(void);
