/* `hutch diff`, `hutch apply` and `hutch discard`, for the changes that --review has kept. */
#pragma once

int diff_main(char **args);
int apply_main(char **args);
int discard_main(char **args);
