/* The code interpreter's /contexts. */
#pragma once

#include "api/e2b/job.h"

job_handler contexts_create, contexts_list, contexts_restart, contexts_remove;
