# Programs that are built inside, scripts, and a debugger.
cat >main.c <<'END'
#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int main(int argc, char **argv) {
	char exe[4096] = "", cwd[4096];
	struct stat st = {0};
	int names = 0;
	readlink("/proc/self/exe", exe, sizeof exe - 1);
	stat("main.c", &st);
	if (argc > 1) chdir(argv[1]);
	for (DIR *dir = opendir("."); readdir(dir);) names++;
	printf("%s %s %s %d %ld\n", argv[0], exe, getcwd(cwd, sizeof cwd), names, (long)st.st_size);
}
END
mkdir -p out/sub
gcc -g main.c -o out/dynamic
gcc -static main.c -o out/static
out/dynamic
./out/static out/sub
ln -s "$PWD/out/dynamic" link
./link dir
if gcc -m32 -D_FILE_OFFSET_BITS=64 main.c -o out/narrow 2>/dev/null; then "$PWD/out/narrow" out/sub; fi

printf '#!/bin/sh -e\necho "$0" "$@"; cat /proc/$$/comm\n' >out/script
printf '#!%s/out/script first  words\n' "$PWD" >nested
printf '#!/bin/sh\necho staged\n' >tool
chmod +x out/script nested
out/script a 'b c'
PATH=$PWD/out:$PATH script on the path
./nested last
./tool
rm tool
./tool || echo "$?"

loader=$(ldd out/dynamic | awk '/ld-/ {print $1}')
cp "$loader" out/loader
gcc main.c -Wl,--dynamic-linker="$PWD/out/loader" -o out/own-loader
"$PWD/out/own-loader" | cut -d' ' -f1,3

cp /bin/cat out/cat
out/cat /proc/self/maps | grep -o " $PWD/out/cat" | uniq
python3 - <<'END'
import concurrent.futures, os, subprocess, threading

def run(_):
    return subprocess.run(["../dynamic"], cwd="out/sub", capture_output=True, text=True).stdout

print(set(concurrent.futures.ThreadPoolExecutor(4).map(run, range(40))), flush=True)
threading.Thread(target=os.execv, args=("out/script", ["script", "from a thread"])).start()
threading.Event().wait()
END

gdb -q -batch -ex 'break main' -ex 'run out/sub' -ex 'print argv[1][0]' -ex continue out/dynamic 2>&1 | grep -E '^(\$1|/)'
echo the end
