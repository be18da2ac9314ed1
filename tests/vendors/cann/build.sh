#!/bin/bash
# Builds the stand-in for CANN's libraries. usage: build.sh TORCH_NPU_FOLDER OUT_FOLDER
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd) package=$1 out=$2
mkdir -p "$out" && cd "$out"

# Calls that set a mode, or tear down at exit, succeed and do nothing.
idle="aclInit aclFinalize aclAppLog aclSetCompileopt aclrtCtxSetSysParamOpt aclrtSetSysParamOpt
  aclrtResetDevice aclrtDestroyStream aclrtDestroyStreamForce aclrtResetEvent
  aclrtSetDeviceSatMode aclrtSetOpExecuteTimeOut aclrtSetOpWaitTimeout aclrtSetStreamFailureMode
  aclrtSetStreamOverflowSwitch aclmdlInitDump aclmdlFinalizeDump MsprofRegisterCallback"
# Whatever else the wheel links against aborts with its name, so nothing is silently skipped.
linked=$(nm -D -u -j "$package"/lib/*.so "$package"/_C*.so |
  grep -E '^(acl|Msprof|rt[A-Z]|Hccl|_ZN?K?(2ge|3gert))')
{
  printf '#include <%s.h>\n' stdio stdlib
  printf 'long %s() { return 0; }\n' $idle
  for name in $(sort -u <<<"$linked" | grep -vxFf <(printf '%s\n' $idle)); do
    echo "__attribute__((weak)) long $name() {"
    echo "  fputs(\"the stand-in for CANN has no $name\\n\", stderr); abort(); }"
  done
  # An operator that the stand-in lacks raises. Left out, it would be sent to CANN's compiler.
  grep -aoE 'aclnn\w+GetWorkspaceSize' "$package/lib/libtorch_npu.so" | sort -u |
    sed -E 's/(.*)GetWorkspaceSize/__attribute__((weak)) int \1() { return 1; }\n__attribute__((weak)) int &() { return 1; }/'
} >placeholders.c

gcc -c -fPIC placeholders.c
g++ -std=c++20 -O3 -march=native -shared -fPIC -pthread -I"$package/include/third_party/acl/inc" \
  -I"$package/include" "$here/runtime.cpp" "$here/operators.cpp" placeholders.o -o libascendcl.so
for name in acl_op_compiler acl_tdt_channel ge_runner graph hccl nnopbase opapi; do
  ln -sf libascendcl.so "lib$name.so"
done
