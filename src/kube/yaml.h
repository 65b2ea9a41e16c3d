/* YAML, which Kubernetes' own files are written in, as JSON. */
#pragma once

#include "base/json.h"

/* Reads the file's first document, which must be a mapping. The error names the file and line. */
int yaml_read_file(const char *path, json_t **out, struct error *err);
