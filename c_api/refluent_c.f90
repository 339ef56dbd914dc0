! The C interface for Fortran 2018. Compile this file with your program; refluent_c.h documents each function.
! Text ends with c_null_char. Arrays are row-major, so a shape is the reverse of Fortran's. Give the arrays that are
! fed or fetched the attributes target and asynchronous, since refluent_run uses them without being passed them.
module refluent_c
  use, intrinsic :: iso_c_binding
  implicit none

  enum, bind(c)
    enumerator :: REFLUENT_OK = 0, REFLUENT_ERROR_INVALID, REFLUENT_ERROR_HANDLE, REFLUENT_ERROR_SIZE
    enumerator :: REFLUENT_ERROR_GRADIENT, REFLUENT_ERROR_CHECK, REFLUENT_ERROR_INDEX, REFLUENT_ERROR_MEMORY
    enumerator :: REFLUENT_ERROR_INTERNAL
    enumerator :: REFLUENT_BOOL = 1, REFLUENT_INT32, REFLUENT_INT64, REFLUENT_UINT32, REFLUENT_UINT64
    enumerator :: REFLUENT_FLOAT32, REFLUENT_FLOAT64, REFLUENT_BFLOAT16, REFLUENT_FLOAT16
    enumerator :: REFLUENT_MAX_RANK = 16, REFLUENT_UNKNOWN = -1
  end enum

  type, bind(c) :: refluent_description
    type(c_ptr) :: name
    integer(c_int) :: type, rank
    integer(c_int64_t) :: shape(REFLUENT_MAX_RANK)
  end type

  interface
    integer(c_int) function refluent_load(path, state, model) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      character(kind=c_char), intent(in), optional :: state(*)
      type(c_ptr), intent(out) :: model
    end function
    integer(c_int) function refluent_save_state(model, path) bind(c)
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: path(*)
    end function
    integer(c_int) function refluent_free_model(model) bind(c)
      import
      type(c_ptr), value :: model
    end function
    integer(c_int) function refluent_count_inputs(model, count) bind(c)
      import
      type(c_ptr), value :: model
      integer(c_int), intent(out) :: count
    end function
    integer(c_int) function refluent_count_outputs(model, count) bind(c)
      import
      type(c_ptr), value :: model
      integer(c_int), intent(out) :: count
    end function
    integer(c_int) function refluent_describe_input(model, index, description) bind(c)
      import
      type(c_ptr), value :: model
      integer(c_int), value :: index
      type(refluent_description), intent(out) :: description
    end function
    integer(c_int) function refluent_describe_output(model, index, description) bind(c)
      import
      type(c_ptr), value :: model
      integer(c_int), value :: index
      type(refluent_description), intent(out) :: description
    end function
    integer(c_int) function refluent_gradient(model, of, wrt, name) bind(c)
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in) :: of(*), wrt(*), name(*)
    end function
    integer(c_int) function refluent_prepare(model, device, threads, call) bind(c)
      import
      type(c_ptr), value :: model
      character(kind=c_char), intent(in), optional :: device(*)
      integer(c_int), value :: threads
      type(c_ptr), intent(out) :: call
    end function
    integer(c_int) function refluent_free_call(call) bind(c)
      import
      type(c_ptr), value :: call
    end function
    integer(c_int) function refluent_feed(call, name, elements, type, rank, shape) bind(c)
      import
      type(c_ptr), value :: call, elements
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: type, rank
      integer(c_int64_t), intent(in), optional :: shape(*)
    end function
    integer(c_int) function refluent_fetch(call, name, elements, type, capacity) bind(c)
      import
      type(c_ptr), value :: call, elements
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: type
      integer(c_int64_t), value :: capacity
    end function
    integer(c_int) function refluent_run(call) bind(c)
      import
      type(c_ptr), value :: call
    end function
    integer(c_int) function refluent_describe_result(call, name, description) bind(c)
      import
      type(c_ptr), value :: call
      character(kind=c_char), intent(in) :: name(*)
      type(refluent_description), intent(out) :: description
    end function
  end interface

contains

  ! Why this thread's last failure happened.
  function refluent_message() result(text)
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    interface
      type(c_ptr) function message() bind(c, name="refluent_message")
        import
      end function
      integer(c_size_t) function strlen(text) bind(c)
        import
        type(c_ptr), value :: text
      end function
    end interface
    call c_f_pointer(message(), letters, [strlen(message())])
    allocate (character(size(letters)) :: text)
    text = transfer(letters, text)
  end function

  ! Stops the program with the message, unless the status is REFLUENT_OK.
  subroutine refluent_check(status)
    integer(c_int), intent(in) :: status
    if (status /= REFLUENT_OK) error stop refluent_message()
  end subroutine
end module
