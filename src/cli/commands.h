/* The subcommands. Each gets the words after its name, and returns the exit code. */
#pragma once

int run_main(char **args);
int exec_main(char **args);
int allow_main(char **args);
int publish_main(char **args);
int ls_main(char **args);
int names_main(char **args);
int template_main(char **args);
int key_main(char **args);
int env_main(char **args);
int doctor_main(char **args);
int policy_main(char **args);
