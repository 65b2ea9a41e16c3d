/* The agent as a volume's clerk: it serves file requests, with the volume for its root. */
#pragma once

/* For `hutch-agent clerk`. Returns the exit status. */
int clerk_main(void);
