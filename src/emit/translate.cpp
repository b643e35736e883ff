#include "emit/translate.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include <map>
#include <numeric>

#include "emit/llvm/halves.h"
#include "support/error.h"
#include "target/instructions.h"

namespace insitu {
namespace {

using loops::Op;

class Translator {
 public:
  Translator(const loops::Function& function, const loops::Module& source, const Target& target,
             const std::string& prefix, llvm::Module& module)
      : function_(function),
        source_(source),
        target_(target),
        prefix_(prefix),
        module_(module),
        ir_(module.getContext()),
        values_(function.instructions.size()) {}

  llvm::Function* run() {
    made_ = declare(function_);
    stack_ = new_block();
    llvm::BasicBlock* start = new_block();
    ir_.SetInsertPoint(start);
    block(function_.body);
    if (made_->getReturnType()->isVoidTy()) {
      ir_.CreateRetVoid();
    } else {
      ir_.CreateUnreachable();
    }
    ir_.SetInsertPoint(stack_);
    ir_.CreateBr(start);
    return made_;
  }

 private:
  llvm::Function* declare(const loops::Function& function) {
    std::vector<llvm::Type*> parameters;
    for (loops::Type each : function.parameters) parameters.push_back(type_of(each));
    bool is_entry = parameters.size() == 1;
    auto* type =
        llvm::FunctionType::get(is_entry ? ir_.getInt64Ty() : ir_.getVoidTy(), parameters, false);
    auto* declared = llvm::cast<llvm::Function>(
        module_.getOrInsertFunction(prefix_ + function.name, type).getCallee());
    if (!is_entry) declared->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return declared;
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(ir_.getContext(), "", made_); }

  llvm::Type* element_of(loops::Type type) {
    if (type.pointer) return ir_.getPtrTy();
    switch (type.dtype) {
      case DType::Bool:
        return ir_.getInt1Ty();
      case DType::F16:
        return ir_.getHalfTy();
      case DType::F32:
        return ir_.getFloatTy();
      case DType::F64:
        return ir_.getDoubleTy();
      default:
        return ir_.getIntNTy(8 * size_of(type.dtype));
    }
  }

  llvm::Type* type_of(loops::Type type) {
    return type.lanes == 1 ? element_of(type)
                           : llvm::FixedVectorType::get(element_of(type), type.lanes);
  }

  void block(const loops::Block& body) {
    for (int32_t id : body) {
      const loops::Instruction& each = function_.instructions[id];
      std::vector<llvm::Value*> args;
      for (int32_t arg : each.args) args.push_back(values_[arg]);
      if (each.op == Op::For) {
        loop(id, each, args);
      } else if (each.op >= Op::Load) {
        values_[id] = effect(each, args);
      } else if (each.op >= Op::Add) {
        values_[id] = arithmetic(each, function_.instructions[each.args.back()].type.dtype, args);
      } else {
        values_[id] = structure(each, args);
      }
    }
  }

  llvm::Value* constant(loops::Type type, uint64_t bits) {
    unsigned width = element_of(type)->getPrimitiveSizeInBits();
    llvm::APInt number = llvm::APInt(64, bits).zextOrTrunc(width);
    if (!is_float(type.dtype)) return llvm::ConstantInt::get(type_of(type), number);
    return llvm::ConstantFP::get(type_of(type),
                                 llvm::APFloat(element_of(type)->getFltSemantics(), number));
  }

  /// Hides a quotient of indices from strength reduction, which would move it, and each address
  /// made from it, back into the innermost loop that uses them.
  llvm::Value* kept_in_place(llvm::Value* quotient) {
    llvm::Type* type = quotient->getType();
    auto* division = llvm::dyn_cast<llvm::BinaryOperator>(quotient);
    if (!type->isIntegerTy(64) || division == nullptr ||
        llvm::isa<llvm::Constant>(division->getOperand(1)))
      return quotient;
    return opaque(quotient, "=r,0");
  }

  /// The same value, through an empty piece of assembly that LLVM cannot see past.
  llvm::Value* opaque(llvm::Value* value, llvm::StringRef constraints) {
    auto* type = llvm::FunctionType::get(value->getType(), {value->getType()}, false);
    llvm::CallInst* call =
        ir_.CreateCall(llvm::InlineAsm::get(type, "", constraints, false), {value});
    call->setDoesNotAccessMemory();
    return call;
  }

  llvm::Value* structure(const loops::Instruction& each, const std::vector<llvm::Value*>& args) {
    std::vector<int> lanes(each.type.lanes);
    switch (each.op) {
      case Op::Constant:
        return constant(each.type, each.number);
      case Op::Parameter:
        return made_->getArg(each.number);
      case Op::TaskAddress:
        return declare(source_.tasks[each.number]);
      case Op::Slot: {
        llvm::AllocaInst* slot = llvm::IRBuilder<>(stack_).CreateAlloca(
            llvm::ArrayType::get(ir_.getInt8Ty(), each.number));
        slot->setAlignment(llvm::Align(each.number >= 32 ? 32 : 8));
        return slot;
      }
      case Op::LaneNumbers:
        return ir_.CreateStepVector(type_of(each.type));
      case Op::Splat:
        return ir_.CreateVectorSplat(each.type.lanes, args[0]);
      case Op::Extract:
        return ir_.CreateExtractElement(args[0], args[1]);
      case Op::Insert:
        return ir_.CreateInsertElement(args[0], args[1], args[2]);
      case Op::Slice:
        if (each.type.lanes == 1) return ir_.CreateExtractElement(args[0], each.number);
        std::iota(lanes.begin(), lanes.end(), static_cast<int>(each.number));
        return ir_.CreateShuffleVector(args[0], lanes);
      case Op::Interleave:
        for (int lane = 0, block = std::abs(each.number); lane < each.type.lanes; ++lane) {
          lanes[lane] = (lane & ~block) + (each.number < 0 ? block : 0) +
                        ((lane & block) != 0 ? each.type.lanes : 0);
        }
        return ir_.CreateShuffleVector(args[0], args[1], lanes);
      default:
        return ir_.CreatePtrAdd(args[0], args[1]);
    }
  }

  /// From a float to what an int32 can hold. LLVM's own saturation goes a lane at a time.
  llvm::Value* saturate(loops::Type to, llvm::Value* value) {
    bool is_signed = is_signed_integer(to.dtype);
    int64_t most = (int64_t{1} << (8 * size_of(to.dtype) - (is_signed ? 1 : 0))) - 1;
    auto real = [&](int64_t number) {
      return llvm::ConstantFP::get(value->getType(), static_cast<double>(number));
    };
    llvm::Value* least = real(is_signed ? -most - 1 : 0);
    if (is_signed) value = ir_.CreateSelect(ir_.CreateFCmpORD(value, value), value, real(0));
    value = ir_.CreateSelect(ir_.CreateFCmpOGT(value, least), value, least);
    llvm::Type* word = type_of(to.with(DType::I32));
    llvm::Value* fits = ir_.CreateFCmpOLT(value, real(most));
    value =
        ir_.CreateSelect(fits, ir_.CreateFPToSI(value, word), llvm::ConstantInt::get(word, most));
    return ir_.CreateTrunc(value, type_of(to));
  }

  llvm::Value* convert(loops::Type to, DType from, llvm::Value* value) {
    llvm::Type* type = type_of(to);
    if (!is_float(from)) {
      if (!is_float(to.dtype)) return ir_.CreateIntCast(value, type, is_signed_integer(from));
      return is_signed_integer(from) ? ir_.CreateSIToFP(value, type)
                                     : ir_.CreateUIToFP(value, type);
    }
    if (target_.triple.starts_with("x86_64") && !target_.has("f16c")) {
      if (from == DType::F16) return llvm_backend::widen_float16(ir_, value);
      if (to.dtype == DType::F16) return llvm_backend::narrow_to_float16(ir_, value);
    }
    if (is_float(to.dtype)) return ir_.CreateFPCast(value, type);
    if (size_of(to.dtype) < 4 || to.dtype == DType::I32) return saturate(to, value);
    return ir_.CreateIntrinsic(
        is_signed_integer(to.dtype) ? llvm::Intrinsic::fptosi_sat : llvm::Intrinsic::fptoui_sat,
        {type, value->getType()}, {value});
  }

  llvm::Value* as_fields(llvm::Value* words, llvm::Type* field) {
    unsigned bits = words->getType()->getPrimitiveSizeInBits();
    return ir_.CreateBitCast(
        words, llvm::FixedVectorType::get(field, bits / field->getPrimitiveSizeInBits()));
  }

  /// The sum of each two neighbouring lanes.
  llvm::Value* add_neighbours(llvm::Value* x) {
    auto every_other = [&](int first) {
      unsigned count = llvm::cast<llvm::FixedVectorType>(x->getType())->getNumElements();
      return ir_.CreateShuffleVector(x, llvm::createStrideMask(first, 2, count / 2));
    };
    llvm::Value* even = every_other(0);
    bool is_real = x->getType()->isFPOrFPVectorTy();
    return ir_.CreateBinOp(is_real ? llvm::Instruction::FAdd : llvm::Instruction::Add, even,
                           every_other(1));
  }

  /// With any CPU's instructions. LLVM knows some of these forms for a single one.
  llvm::Value* portable_dot(Dot dot, llvm::Value* sum, llvm::Value* a, llvm::Value* b) {
    if (dot.rows > 1) {  // Each sum gets the two words that it multiplies.
      a = ir_.CreateShuffleVector(a, llvm::createReplicatedMask(dot.rows, dot.rows));
      std::vector<int> columns;
      for (int place = 0; place < dot.rows * dot.rows; ++place) columns.push_back(place % dot.rows);
      b = ir_.CreateShuffleVector(b, columns);
    }
    const bool is_real = is_float(dot.sum);
    llvm::Type* wide = ir_.getIntNTy(8 * size_of(dot.sum));
    auto extend = [&](llvm::Value* words, DType dtype) {
      llvm::Value* fields = as_fields(words, ir_.getIntNTy(8 * size_of(dtype)));
      llvm::Value* x = ir_.CreateIntCast(fields, fields->getType()->getWithNewType(wide),
                                         is_signed_integer(dtype));
      return is_real ? as_fields(ir_.CreateShl(x, 16), ir_.getFloatTy()) : x;
    };
    llvm::Value* left = extend(a, dot.first);
    llvm::Value* right = extend(b, dot.second);
    llvm::Value* terms = is_real ? ir_.CreateFMul(left, right) : ir_.CreateMul(left, right);
    while (terms->getType()->getPrimitiveSizeInBits() != sum->getType()->getPrimitiveSizeInBits())
      terms = add_neighbours(terms);
    if (is_real) return ir_.CreateFAdd(sum, terms);
    return ir_.CreateBitCast(ir_.CreateAdd(as_fields(sum, wide), terms), sum->getType());
  }

  llvm::Value* dot(Dot dot, int32_t lanes, llvm::Value* sum, llvm::Value* a, llvm::Value* b) {
    const std::string name(machine::intrinsic_for(dot, lanes, target_));
    if (name.empty()) return portable_dot(dot, sum, a, b);
    const llvm::Intrinsic::ID id = llvm::Function::lookupIntrinsicID("llvm." + name);
    ensure(id != llvm::Intrinsic::not_intrinsic, "LLVM knows each instruction of the table");
    std::vector<llvm::Type*> overloads;
    if (llvm::Intrinsic::isOverloaded(id)) {
      llvm::Type* field = is_float(dot.first) ? ir_.getBFloatTy() : ir_.getInt8Ty();
      overloads = {sum->getType(), llvm::FixedVectorType::get(field, lanes / dot.rows * dot.depth)};
    }
    llvm::Function* callee = llvm::Intrinsic::getDeclaration(&module_, id, overloads);
    llvm::Type* operand = callee->getFunctionType()->params().back();
    std::vector<llvm::Value*> args = {ir_.CreateBitCast(a, operand), ir_.CreateBitCast(b, operand)};
    bool accumulates = callee->arg_size() == 3;
    if (accumulates) args.insert(args.begin(), sum);
    llvm::Value* result = ir_.CreateCall(callee, args);
    // LLVM would add the products of several steps to each other first, and run out of registers.
    if (!accumulates)
      result = opaque(ir_.CreateAdd(ir_.CreateBitCast(sum, result->getType()), result), "=v,0");
    return ir_.CreateBitCast(result, sum->getType());
  }

  llvm::Value* arithmetic(const loops::Instruction& each, DType dtype,
                          const std::vector<llvm::Value*>& args) {
    using I = llvm::Instruction;
    using C = llvm::CmpInst;
    auto pick = [&](auto for_float, auto for_signed, auto for_unsigned) {
      if (is_float(dtype)) return for_float;
      return is_signed_integer(dtype) ? for_signed : for_unsigned;
    };
    auto binary = [&](I::BinaryOps op) { return ir_.CreateBinOp(op, args[0], args[1]); };
    auto compare = [&](C::Predicate op) { return ir_.CreateCmp(op, args[0], args.back()); };
    auto intrinsic = [&](llvm::Intrinsic::ID id) {
      return ir_.CreateIntrinsic(id, {args[0]->getType()}, args);
    };
    switch (each.op) {
      case Op::Add:
        return binary(pick(I::FAdd, I::Add, I::Add));
      case Op::Sub:
        return binary(pick(I::FSub, I::Sub, I::Sub));
      case Op::Mul:
        return binary(pick(I::FMul, I::Mul, I::Mul));
      case Op::MulAdd:
        return intrinsic(llvm::Intrinsic::fmuladd);
      case Op::Dot:
        return dot(Dot::from_bits(each.number), each.type.lanes, args[0], args[1], args[2]);
      case Op::Div:
        return kept_in_place(binary(pick(I::FDiv, I::SDiv, I::UDiv)));
      case Op::Rem:
        return binary(pick(I::FRem, I::SRem, I::URem));
      case Op::Neg:
        return ir_.CreateFNeg(args[0]);
      case Op::Min:
        return intrinsic(is_signed_integer(dtype) ? llvm::Intrinsic::smin : llvm::Intrinsic::umin);
      case Op::Max:
        return intrinsic(is_signed_integer(dtype) ? llvm::Intrinsic::smax : llvm::Intrinsic::umax);
      case Op::And:
        return binary(I::And);
      case Op::Or:
        return binary(I::Or);
      case Op::Xor:
        return binary(I::Xor);
      case Op::ShiftLeft:
        return binary(I::Shl);
      case Op::ShiftRight:
        return binary(is_signed_integer(dtype) ? I::AShr : I::LShr);
      case Op::Equal:
        return compare(pick(C::FCMP_OEQ, C::ICMP_EQ, C::ICMP_EQ));
      case Op::Less:
        return compare(pick(C::FCMP_OLT, C::ICMP_SLT, C::ICMP_ULT));
      case Op::LessEqual:
        return compare(pick(C::FCMP_OLE, C::ICMP_SLE, C::ICMP_ULE));
      case Op::IsNan:
        return compare(C::FCMP_UNO);
      case Op::Any:
        return ir_.CreateOrReduce(args[0]);
      case Op::Select:
        return ir_.CreateSelect(args[0], args[1], args[2]);
      case Op::Convert:
        return convert(each.type, dtype, args[0]);
      case Op::Bitcast:
        return ir_.CreateBitCast(args[0], type_of(each.type));
      default:
        return intrinsic(llvm::Function::lookupIntrinsicID("llvm." + each.name + ".f32"));
    }
  }

  llvm::Value* load(llvm::Type* type, llvm::Value* address, llvm::Value* mask) {
    if (!address->getType()->isVectorTy() && mask == nullptr)
      return ir_.CreateAlignedLoad(type, address, kUnaligned);
    llvm::Value* zero = llvm::Constant::getNullValue(type);
    if (address->getType()->isVectorTy())
      return ir_.CreateMaskedGather(type, address, kUnaligned, mask, zero);
    return ir_.CreateMaskedLoad(type, address, kUnaligned, mask, zero);
  }

  llvm::Value* store(llvm::Value* value, llvm::Value* address, llvm::Value* mask) {
    if (address->getType()->isVectorTy())
      return ir_.CreateMaskedScatter(value, address, kUnaligned, mask);
    if (mask != nullptr) return ir_.CreateMaskedStore(value, address, kUnaligned, mask);
    return ir_.CreateAlignedStore(value, address, kUnaligned);
  }

  static llvm::FunctionType* signature(llvm::Type* result, llvm::ArrayRef<llvm::Value*> args) {
    std::vector<llvm::Type*> parameters;
    for (llvm::Value* arg : args) parameters.push_back(arg->getType());
    return llvm::FunctionType::get(result, parameters, false);
  }

  llvm::Value* effect(const loops::Instruction& each, const std::vector<llvm::Value*>& args) {
    llvm::Type* type = type_of(each.type);
    switch (each.op) {
      case Op::Load:
        return load(type, args[0], args.size() > 1 ? args[1] : nullptr);
      case Op::Store:
        return store(args[0], args[1], args.size() > 2 ? args[2] : nullptr);
      case Op::Prefetch:  // For reading, into the second level of the data cache.
        return ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {type},
                                   {args[0], ir_.getInt32(0), ir_.getInt32(2), ir_.getInt32(1)});
      case Op::Move:
        return ir_.CreateMemMove(args[0], kUnaligned, args[1], kUnaligned, args[2]);
      case Op::CallLibrary:
        return ir_.CreateCall(module_.getOrInsertFunction(each.name, signature(type, args)), args);
      case Op::Call: {
        auto rest = llvm::ArrayRef(args).drop_front();
        return ir_.CreateCall(signature(each.type.pointer ? type : ir_.getVoidTy(), rest), args[0],
                              rest);
      }
      case Op::If:
        branch(each, args[0]);
        return nullptr;
      default:
        if (each.op == Op::Break) {
          ir_.CreateBr(loop_exits_.back());
        } else {
          ir_.CreateRet(args[0]);
        }
        ir_.SetInsertPoint(new_block());
        return nullptr;
    }
  }

  void branch(const loops::Instruction& each, llvm::Value* condition) {
    std::array sides = {new_block(), new_block()};
    llvm::BasicBlock* after = new_block();
    ir_.CreateCondBr(condition, sides[0], sides[1]);
    for (size_t i = 0; i < sides.size(); ++i) {
      ir_.SetInsertPoint(sides.at(i));
      block(each.blocks[i]);
      ir_.CreateBr(after);
    }
    ir_.SetInsertPoint(after);
  }

  void loop(int32_t id, const loops::Instruction& each, const std::vector<llvm::Value*>& bounds) {
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    ir_.CreateCondBr(ir_.CreateICmpSLT(bounds[0], bounds[1]), body, after);
    ir_.SetInsertPoint(body);
    llvm::PHINode* counter = ir_.CreatePHI(ir_.getInt64Ty(), 2);
    counter->addIncoming(bounds[0], before);
    values_[id] = counter;
    loop_exits_.push_back(after);
    block(each.blocks[0]);
    loop_exits_.pop_back();
    llvm::Value* next = ir_.CreateNSWAdd(counter, ir_.getInt64(1));
    counter->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, bounds[1]), body, after);
    ir_.SetInsertPoint(after);
  }

  /// A view of another dtype may start at any byte.
  static constexpr llvm::Align kUnaligned{};

  const loops::Function& function_;
  const loops::Module& source_;
  const Target& target_;
  const std::string& prefix_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;
  llvm::Function* made_ = nullptr;
  llvm::BasicBlock* stack_ = nullptr;
  std::vector<llvm::Value*> values_;
  std::vector<llvm::BasicBlock*> loop_exits_;
};

}  // namespace

llvm::Function* translate(const loops::Function& function, const loops::Module& source,
                          const Target& target, const std::string& prefix, llvm::Module& module) {
  return Translator(function, source, target, prefix, module).run();
}

}  // namespace insitu
