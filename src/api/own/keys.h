/* `hutch key`, for an operator who is elsewhere. */
#pragma once

/* Waits for those that are under way. */
void own_keys_done(void);
