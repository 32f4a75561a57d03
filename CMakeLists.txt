cmake_minimum_required(VERSION 3.18...4.0)
project(anypad LANGUAGES CXX)

if(MSVC)
  message(FATAL_ERROR "anypad's kernel uses GCC's vector extensions. On Windows, put MinGW-w64's "
                      "g++ on the PATH, and set CMAKE_GENERATOR=Ninja and CXX=g++.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)

file(GLOB core CONFIGURE_DEPENDS src/anypad/kernel/cpp/*.cpp)
Python_add_library(_native MODULE WITH_SOABI src/anypad/kernel/binding/module.cpp ${core})
target_compile_features(_native PRIVATE cxx_std_17)
# No -march: each instruction set turns itself on in its own file, and is chosen at run time.
target_compile_options(_native PRIVATE -Wall -Wextra)
set_target_properties(_native PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads)
if(MINGW)
  # GCC aligns the stack to 16 bytes on Windows, yet spills AVX vectors as if it were 32.
  target_compile_options(_native PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
  # Python does not look on the PATH for the compiler's own libraries.
  target_link_options(_native PRIVATE -static)
endif()

install(TARGETS _native LIBRARY DESTINATION anypad/kernel)
